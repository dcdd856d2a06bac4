package driver

import (
	"bufio"
	"fmt"
	"io"
)

// ServeConn answers a library's requests until the connection ends, and then
// releases the session that was opened on it.
func (d *Driver) ServeConn(conn io.ReadWriter) {
	c := &connection{driver: d}
	defer c.answer("close")
	for requests := bufio.NewScanner(conn); requests.Scan(); {
		if _, err := fmt.Fprintln(conn, c.answer(requests.Text())); err != nil {
			return
		}
	}
}
