//go:build linux && grouponly

package main

// The job is its process group, so no command leaves that.
const inOtherGroup, inOtherSession = "", ""
