package gputest

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path"

	"github.com/gpuwright/gpuwright/internal/base/imagepaths"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
)

// imageDir holds the carried image's files.
const imageDir = scratchDir + "/image"

// unpackImage stops at the layer with the hook, since no check runs the daemon. The program carries one architecture.
func unpackImage(ctx context.Context) error {
	carried, err := embedded.Carried()
	if err != nil {
		return err
	}
	variants, err := carried.Variants(ctx)
	if err != nil {
		return err
	}
	for _, descriptor := range variants[0].Layers {
		layer, err := carried.Open(ctx, descriptor)
		if err != nil {
			return err
		}
		if err := errors.Join(unpackLayer(layer), layer.Close()); err != nil || root.Exists(imageDir+imagepaths.Hook) {
			return err
		}
	}
	return errors.New("the image has no hook")
}

func unpackLayer(layer io.Reader) error {
	plain, err := gzip.NewReader(layer)
	if err != nil {
		return err
	}
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		target := path.Join(imageDir, header.Name)
		content, err := io.ReadAll(files)
		if err := errors.Join(err, os.MkdirAll(path.Dir(target), 0o755), os.WriteFile(target, content, header.FileInfo().Mode())); err != nil {
			return err
		}
	}
}
