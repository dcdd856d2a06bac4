package spec

// SecurityModule is a Linux security module that confines pods. The zero value means that nodes use none.
type SecurityModule string

// The modules, by the kernel's names for them.
const (
	AppArmor SecurityModule = "apparmor"
	SELinux  SecurityModule = "selinux"
)

// ParseSecurityModule checks the name of a module.
func ParseSecurityModule(name string) (SecurityModule, error) {
	return oneOf("security module", name, AppArmor, SELinux)
}
