package text

import "regexp"

// credentials matches what error messages quote: a login in a URL, a signed URL's query, a token.
var credentials = regexp.MustCompile(`(://)[^/\s"\\]+(@)|(https?://[^\s"?\\]+\?)[^\s"\\]+|((?i:bearer) )[\w.~+/=-]{16,}|eyJ[\w-]+\.[\w-]+\.[\w-]+`)

// Redact takes credentials out of a log or a message.
func Redact(text []byte) []byte {
	return credentials.ReplaceAll(text, []byte("${1}${3}${4}REDACTED${2}"))
}
