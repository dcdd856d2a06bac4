package pki

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

func verify(t *testing.T, ca, cert, key []byte, options x509.VerifyOptions) *x509.Certificate {
	t.Helper()
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		t.Fatal(err)
	}
	options.Roots = x509.NewCertPool()
	options.Roots.AppendCertsFromPEM(ca)
	if _, err := pair.Leaf.Verify(options); err != nil {
		t.Fatal(err)
	}
	return pair.Leaf
}

func TestAuthority(t *testing.T) {
	ca, err := NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	hosts := []string{"kubernetes", "10.79.0.1"}
	server, err := ca.Server(hosts...)
	if err != nil {
		t.Fatal(err)
	}
	for _, host := range hosts {
		verify(t, []byte(ca.Cert), []byte(server.Cert), []byte(server.Key), x509.VerifyOptions{DNSName: host})
	}

	kubeconfig, err := ca.Kubeconfig("https://10.77.0.1:6443", "system:node:n1", "system:nodes")
	if err != nil {
		t.Fatal(err)
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	if err != nil {
		t.Fatal(err)
	}
	user := verify(t, config.CAData, config.CertData, config.KeyData, x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}).Subject
	if user.CommonName != "system:node:n1" || !slices.Equal(user.Organization, []string{"system:nodes"}) {
		t.Errorf("the kubeconfig is for %s", user)
	}
}
