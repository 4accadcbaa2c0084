"""Several devices on one machine. Each has a process of its own, since one process can feed only one."""
