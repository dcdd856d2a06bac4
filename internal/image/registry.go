package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/gpuwright/gpuwright/internal/text"
	"github.com/gpuwright/gpuwright/internal/version"
)

const (
	connectTimeout = 10 * time.Second
	answerTimeout  = time.Minute
)

// Repository names the image's place in a registry.
func Repository(registry, repository string) (name.Repository, error) {
	// Without a dot or a port, the first element would silently mean a user on Docker Hub.
	host, _, _ := strings.Cut(registry, "/")
	parsed, err := name.NewRepository(registry+"/"+repository, name.StrictValidation)
	if err != nil || strings.Contains(registry, "://") || !strings.ContainsAny(host, ".:") && host != "localhost" {
		return parsed, fmt.Errorf("%q is not a registry: give a host with an optional port and path, and no scheme, such as registry.example.com:5000/team", redact(registry))
	}
	return parsed, nil
}

// redact hides a password that was typed into the address.
func redact(registry string) string {
	if at := strings.LastIndex(registry, "@"); at >= 0 {
		return "…" + registry[at:]
	}
	return registry
}

func options(ctx context.Context) []remote.Option {
	base := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: answerTimeout,
	}
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(base)}
}

// Push copies an image to a repository and tags it with our version. Layers that are there already are skipped.
func Push(ctx context.Context, image v1.Image, repository name.Repository) error {
	if err := remote.Write(repository.Tag(version.Version), image, options(ctx)...); err != nil {
		return fmt.Errorf("cannot push to %s: %s", repository, explain(err, repository.RegistryStr()))
	}
	return nil
}

// KnownAbsent reports whether the registry says that it lacks an image. One that cannot be asked from here may well serve the nodes.
func KnownAbsent(ctx context.Context, reference name.Reference) bool {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := remote.Head(reference, options(ctx)...)
	refusal, answered := errors.AsType[*transport.Error](err)
	return answered && refusal.StatusCode == http.StatusNotFound
}

// KnownVersion returns the release that an image in a registry says it is of, or nothing if that cannot be learned from here.
func KnownVersion(ctx context.Context, reference name.Reference) string {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	found, err := remote.Image(reference, options(ctx)...)
	if err != nil {
		return ""
	}
	config, err := found.ConfigFile()
	if err != nil {
		return ""
	}
	return config.Config.Labels["org.opencontainers.image.version"]
}

func explain(err error, registry string) string {
	if refusal, answered := errors.AsType[*transport.Error](err); answered {
		cause := fmt.Sprintf("the registry refused it (%d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
		if len(refusal.Errors) > 0 {
			cause += ": " + text.Line(refusal.Errors[0].Message, 200)
		}
		if refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden {
			return cause + "). Run `docker login " + registry + "` with an account that may push there"
		}
		return cause + "). Check that this is a registry, that it takes pushes and that the path exists"
	}
	if certificate, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Sprintf("its certificate is not trusted (%v). Add its CA to this machine's trust store", certificate.Err)
	}
	if network, unreachable := errors.AsType[*net.OpError](err); unreachable {
		return fmt.Sprintf("the registry cannot be reached (%v). Check its address, and HTTPS_PROXY and NO_PROXY", network.Err)
	}
	return text.Line(err.Error(), 400)
}
