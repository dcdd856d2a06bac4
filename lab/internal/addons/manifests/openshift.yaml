apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: securitycontextconstraints.security.openshift.io}
spec:
  group: security.openshift.io
  scope: Cluster
  names: {kind: SecurityContextConstraints, plural: securitycontextconstraints, singular: securitycontextconstraints, shortNames: [scc]}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterversions.config.openshift.io}
spec:
  group: config.openshift.io
  scope: Cluster
  names: {kind: ClusterVersion, plural: clusterversions, singular: clusterversion}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: config.openshift.io/v1
kind: ClusterVersion
metadata: {name: version}
spec: {clusterID: 00000000-0000-4000-8000-000000000000}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: proxies.config.openshift.io}
spec:
  group: config.openshift.io
  scope: Cluster
  names: {kind: Proxy, plural: proxies, singular: proxy}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: config.openshift.io/v1
kind: Proxy
metadata: {name: cluster}
spec: {trustedCA: {name: ""}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: imagestreams.image.openshift.io}
spec:
  group: image.openshift.io
  scope: Namespaced
  names: {kind: ImageStream, plural: imagestreams, singular: imagestream}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: openshift}
---
apiVersion: image.openshift.io/v1
kind: ImageStream
metadata: {name: driver-toolkit, namespace: openshift}
spec:
  tags:
  - {name: latest, from: {kind: DockerImage, name: "10.77.0.1:5000/openshift/driver-toolkit:scos"}}
  - {name: 9.0.20250827-0, from: {kind: DockerImage, name: "10.77.0.1:5000/openshift/driver-toolkit:scos"}}
---
# Admission does not read this object: the policy below stands for it.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata: {name: privileged}
allowHostDirVolumePlugin: true
allowHostIPC: true
allowHostNetwork: true
allowHostPID: true
allowHostPorts: true
allowPrivilegedContainer: true
allowedCapabilities: ["*"]
readOnlyRootFilesystem: false
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
volumes: ["*"]
groups: [system:cluster-admins, system:nodes, system:masters]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:openshift:scc:privileged"}
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: security-context-constraints}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
  - name: needsPrivilege
    expression: >-
      object.spec.?hostPID.orValue(false) || object.spec.?hostIPC.orValue(false) || object.spec.?hostNetwork.orValue(false) ||
      object.spec.?volumes.orValue([]).exists(v, has(v.hostPath)) ||
      (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.?securityContext.?privileged.orValue(false))
  - name: userMay
    expression: >-
      'system:nodes' in request.userInfo.groups ||
      authorizer.group('security.openshift.io').resource('securitycontextconstraints')
      .namespace(request.namespace).name('privileged').check('use').allowed()
  - name: serviceAccountMay
    expression: >-
      has(object.spec.serviceAccountName) &&
      authorizer.serviceAccount(request.namespace, object.spec.serviceAccountName)
      .group('security.openshift.io').resource('securitycontextconstraints')
      .namespace(request.namespace).name('privileged').check('use').allowed()
  validations:
  - expression: "!variables.needsPrivilege || variables.userMay || variables.serviceAccountMay"
    reason: Forbidden
    message: >-
      unable to validate against any security context constraint:
      [provider "privileged": Forbidden: not usable by user or serviceaccount]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: security-context-constraints}
spec:
  policyName: security-context-constraints
  validationActions: [Deny]
