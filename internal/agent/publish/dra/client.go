package dra

import (
	"errors"

	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	resourcev1 "k8s.io/client-go/kubernetes/typed/resource/v1"
	resourcev1beta1 "k8s.io/client-go/kubernetes/typed/resource/v1beta1"
	resourcev1beta2 "k8s.io/client-go/kubernetes/typed/resource/v1beta2"
	"k8s.io/client-go/rest"
)

// client has only the groups that the DRA library uses. A whole clientset would add megabytes to every agent.
type client struct {
	kubernetes.Interface
	core  corev1.CoreV1Interface
	v1    resourcev1.ResourceV1Interface
	beta1 resourcev1beta1.ResourceV1beta1Interface
	beta2 resourcev1beta2.ResourceV1beta2Interface
}

func newClient(config *rest.Config) (*client, error) {
	var c client
	var errs [4]error
	c.core, errs[0] = corev1.NewForConfig(config)
	c.v1, errs[1] = resourcev1.NewForConfig(config)
	c.beta1, errs[2] = resourcev1beta1.NewForConfig(config)
	c.beta2, errs[3] = resourcev1beta2.NewForConfig(config)
	return &c, errors.Join(errs[:]...)
}

func (c *client) CoreV1() corev1.CoreV1Interface                            { return c.core }
func (c *client) ResourceV1() resourcev1.ResourceV1Interface                { return c.v1 }
func (c *client) ResourceV1beta1() resourcev1beta1.ResourceV1beta1Interface { return c.beta1 }
func (c *client) ResourceV1beta2() resourcev1beta2.ResourceV1beta2Interface { return c.beta2 }
