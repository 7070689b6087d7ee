package main

import (
	"bytes"
	_ "embed"
	"text/template"
)

//go:embed plot.svg.tmpl
var plotSource string

var plotTemplate = template.Must(template.New("plot").Parse(plotSource))

var colours = map[string]string{stock: "#d98324", ours: "#1f6fb2", ceiling: "#b8bec4"}

// Distances in the plot, in pixels.
const (
	plotTop     = 36
	rowHeight   = 18
	scenarioGap = 12
	longestBar  = 220
)

type plotRow struct {
	Y                           int
	Scenario, Scheduler, Colour string
	Speed, CPU                  bar
}

type bar struct {
	Length float64
	Label  string
}

// drawPlot draws a row per result, with one panel of bars for speed and one for CPU.
func drawPlot(results []result) ([]byte, error) {
	var topSpeed, topCPU float64
	for _, r := range results {
		topSpeed, topCPU = max(topSpeed, r.PodsPerSecond), max(topCPU, r.CPUMillisPerPod)
	}
	var rows []plotRow
	y := plotTop
	for i, r := range results {
		row := plotRow{
			Scheduler: r.Scheduler,
			Colour:    colours[r.Scheduler],
			Speed:     bar{longestBar * r.PodsPerSecond / topSpeed, figure(r.PodsPerSecond, r.VersusStock.PodsPerSecond)},
			CPU:       bar{longestBar * r.CPUMillisPerPod / topCPU, figure(r.CPUMillisPerPod, r.VersusStock.CPU)},
		}
		if i == 0 || r.Scenario != results[i-1].Scenario {
			row.Scenario = r.Scenario
			y += scenarioGap
		}
		row.Y = y
		rows = append(rows, row)
		y += rowHeight
	}
	var svg bytes.Buffer
	err := plotTemplate.Execute(&svg, map[string]any{"Rows": rows, "Height": y})
	return svg.Bytes(), err
}
