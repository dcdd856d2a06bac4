package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/base/text"
)

// ErrMissing is a registry's own word that it lacks an image.
var ErrMissing = errors.New("the registry has no such image")

// failure is an error that has been put in words, with its fix.
type failure struct{ message string }

func (f *failure) Error() string { return f.message }

type access string

const (
	pulling access = "pull"
	pushing access = "push"
)

// explain gives the cause and the fix of what a registry has or has not answered.
func (r *Registries) explain(ctx context.Context, err error, image imagename.Name, access access) error {
	if err == nil {
		return nil
	}
	if worded, ok := errors.AsType[*failure](err); ok {
		return worded
	}
	// This comes first: at a private address plain HTTP is tried too, and a TLS server's answer to that says nothing.
	if certificate, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](certificate.Err); unknown {
			return errors.New("its certificate is signed by an unknown authority. Give that CA's certificate with --registry-ca, or add it to this machine's trust store")
		}
		return fmt.Errorf("its certificate is not trusted (%w). Use a name that it is for, check this machine's clock, and give its CA with --registry-ca", certificate.Err)
	}
	if refusal, answered := errors.AsType[*transport.Error](err); answered {
		return r.explainRefusal(ctx, refusal, image, access)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return errors.New("it speaks plain HTTP, which is only for localhost and private IP addresses. Name it by such an address, or give it a certificate")
	}
	if network, unreachable := errors.AsType[*net.OpError](err); unreachable {
		what := "the registry"
		if network.Op == "proxyconnect" {
			what = "the proxy"
		}
		return fmt.Errorf("%s cannot be reached (%w). Check its address, and HTTPS_PROXY and NO_PROXY", what, network.Err)
	}
	return errors.New(text.Line(string(text.Redact([]byte(err.Error()))), 400))
}

func (r *Registries) explainRefusal(ctx context.Context, refusal *transport.Error, image imagename.Name, access access) error {
	answer := fmt.Sprintf("%d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
	if len(refusal.Errors) > 0 {
		answer += ": " + text.Line(refusal.Errors[0].Message, 200)
	}
	login := fmt.Sprintf("Run `docker login %s` with an account that may %s there", image.Registry, access)
	switch status := refusal.StatusCode; {
	case status == http.StatusNotFound && refusal.Request != nil && refusal.Request.URL.Path == "/v2/":
		return fmt.Errorf("what answers at %s is not a registry (404 Not Found for /v2/). Check its name and port", image.Registry)
	case status == http.StatusNotFound && access == pulling:
		return ErrMissing
	case status == http.StatusUnauthorized && r.hasLogin(ctx, image):
		return fmt.Errorf("the registry rejects your credentials (%s). %s", answer, login)
	case status == http.StatusUnauthorized:
		return fmt.Errorf("the registry wants a login, and Docker's configuration has none for it (%s). %s", answer, login)
	case status == http.StatusForbidden:
		return fmt.Errorf("the registry refused it (%s). %s", answer, login)
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return fmt.Errorf("the registry is in trouble (%s). Run this command again later", answer)
	}
	return fmt.Errorf("the registry refused it (%s). Check that this is a registry, that it allows a %s and that the path exists", answer, access)
}

func (r *Registries) hasLogin(ctx context.Context, image imagename.Name) bool {
	repository, err := name.NewRepository(image.Repository())
	if err != nil {
		return false
	}
	login, err := authn.Resolve(ctx, r.keychain, repository)
	return err == nil && login != authn.Anonymous
}
