package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Files in the cluster's directory. Every server presents the same certificate.
const (
	certificateFile = "serving.crt"
	keyFile         = "serving.key"
	signingKeyFile  = "service-accounts.key"
	tokensFile      = "tokens.csv"
)

// AdminUser is the name under which the API server knows Cluster.Config and Cluster.Kubeconfig.
const AdminUser = "admin"

func (c *Cluster) createCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, []string{"localhost"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	c.Config = &rest.Config{
		Host:            loopbackURL("https", c.apiPort),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		ContentConfig:   rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		QPS:             -1,
	}
	c.Kubeconfig, err = c.writeKubeconfig(AdminUser, token)
	return errors.Join(err,
		os.WriteFile(c.path(certificateFile), certificate, 0o600),
		os.WriteFile(c.path(keyFile), key, 0o600),
		os.WriteFile(c.path(signingKeyFile), signingKey, 0o600),
		os.WriteFile(c.path(tokensFile), fmt.Appendf(nil, "%s,%s,%[2]s,system:masters\n", token, AdminUser), 0o600),
	)
}

func (c *Cluster) createClients() (err error) {
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	c.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(c.Client.Discovery()))
	c.anonymous, err = rest.HTTPClientFor(rest.AnonymousClientConfig(c.Config))
	return err
}

// KubeconfigFor returns the path of a kubeconfig that acts as an existing ServiceAccount.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, serviceAccount string) (string, error) {
	const lifetime = 30 * 24 * time.Hour
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))},
	}
	issued, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(namespace+"."+serviceAccount, issued.Status.Token)
}

func (c *Cluster) writeKubeconfig(user, token string) (string, error) {
	const name = "sandbox"
	path := c.path(user + ".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	}, path)
}

// servingFlags make a Kubernetes server listen on loopback with the cluster's certificate.
func (c *Cluster) servingFlags(port int) []string {
	return []string{
		"--bind-address=" + loopback,
		fmt.Sprintf("--secure-port=%d", port),
		"--tls-cert-file=" + c.path(certificateFile),
		"--tls-private-key-file=" + c.path(keyFile),
	}
}
