package vm

import (
	"errors"
	"io"
	"os"
)

// serialPort copies what the guest sends on one port to a writer.
type serialPort struct {
	// pipe is the end that qemu writes to.
	pipe   *os.File
	copied chan error
}

func newSerialPort(out io.Writer) (serialPort, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return serialPort{}, err
	}
	port := serialPort{pipe: writer, copied: make(chan error, 1)}
	go func() {
		_, err := io.Copy(out, reader)
		// If out has failed, the guest must not stall on a full pipe.
		_, _ = io.Copy(io.Discard, reader)
		port.copied <- errors.Join(err, reader.Close())
	}()
	return port, nil
}

// close returns when all has been copied. qemu must have ended.
func (p serialPort) close() error { return errors.Join(p.pipe.Close(), <-p.copied) }
