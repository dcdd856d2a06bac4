package text

import "testing"

func TestCredentialsInMessages(t *testing.T) {
	for text, want := range map[string]string{
		`proxyconnect http://me:p@ss@proxy:3128/ failed`:                   `proxyconnect http://REDACTED@proxy:3128/ failed`,
		`"GET \"https://blobs.example.com/a?X-Amz-Signature=abc\": EOF"`:   `"GET \"https://blobs.example.com/a?REDACTED\": EOF"`,
		`GET https://me:pass@mirror/a?signature=abc`:                       `GET https://REDACTED@mirror/a?REDACTED`,
		`Authorization: Bearer 0123456789abcdef0123`:                       `Authorization: Bearer REDACTED`,
		`https://mirror?user=a@b.com&token=abc`:                            `https://mirror?REDACTED`,
		`https_proxy=me:pass@proxy:3128`:                                   `https_proxy=REDACTED@proxy:3128`,
		`Authorization: Basic bWU6cGFzcw==`:                                `Authorization: Basic REDACTED`,
		`token eyJhbGciOi.eyJzdWIi.c2ln expired`:                           `token REDACTED expired`,
		`r.example.com/gpuwright@sha256:00 at unix:///run/containerd.sock`: `r.example.com/gpuwright@sha256:00 at unix:///run/containerd.sock`,
	} {
		if got := string(Redact([]byte(text))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
