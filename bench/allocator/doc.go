// Package allocator holds benchmarks of pkg/allocator, each beside upstream's structured allocator.
//
//	go test -run '^$' -bench . -benchtime 300ms ./bench/allocator
package allocator
