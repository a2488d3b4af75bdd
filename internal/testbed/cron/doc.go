// Package cron runs the manual's use of gocron. It is a module of its own, so that
// the library does not depend on gocron.
package cron
