package text

import "regexp"

// What error messages quote. One URL can have a login and a signed query, so each is a pass of its own.
// The query goes first, as an @ in it would pass for the end of a login.
var (
	login        = regexp.MustCompile(`(://|(?i:proxy)=)[^/\s"\\]+@`)
	queryOrToken = regexp.MustCompile(`(https?://[^\s"?\\]+\?)[^\s"\\]+|((?i:bearer) )[\w.~+/=-]{16,}|((?i:authorization: basic) )[\w+/=]+|eyJ[\w-]+\.[\w-]+\.[\w-]+`)
)

// Redact takes credentials out of a log or a message.
func Redact(text []byte) []byte {
	return login.ReplaceAll(queryOrToken.ReplaceAll(text, []byte("${1}${2}${3}REDACTED")), []byte("${1}REDACTED@"))
}
