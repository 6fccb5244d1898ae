package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/steady/steady"
	"github.com/steady/steady/policyfile"
)

// A policy is a file's configuration, in force in a transport that sends nothing.
type policy struct {
	config    steady.Config
	transport *steady.Transport
	warnings  warnings
}

func loadPolicy(path string) (p *policy, err error) {
	p = &policy{warnings: warnings{}}
	if p.config, err = policyfile.Load(path); err != nil {
		return p, err
	}
	p.transport = &steady.Transport{Logger: slog.New(&p.warnings), Limiter: assumedLimiter{}}
	return p, p.transport.Configure(p.config)
}

// assumedLimiter spares a file the warning that fleet_rate has no Limiter: only a program can set one.
type assumedLimiter struct{ steady.Limiter }

// warnings is a [slog.Handler] that keeps those of Configure.
type warnings []string

func (*warnings) Enabled(context.Context, slog.Level) bool { return true }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler     { return w }
func (w *warnings) WithGroup(string) slog.Handler          { return w }

func (w *warnings) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		if a.Key == "warning" {
			*w = append(*w, a.Value.String())
		}
	}
	return nil
}

type policyCheck struct {
	File   string `arg:"" help:"A policy file, in YAML or JSON."`
	Strict bool   `help:"Fail on a warning too."`
}

func (cmd *policyCheck) Run(c *console) error {
	p, err := loadPolicy(cmd.File)
	result := struct {
		Valid    bool     `json:"valid"`
		Error    string   `json:"error,omitempty"`
		Hosts    int      `json:"hosts"`
		Routes   int      `json:"routes"`
		Warnings []string `json:"warnings"`
	}{Valid: err == nil, Hosts: len(p.config.Hosts), Routes: len(p.config.Routes), Warnings: p.warnings}
	if err != nil {
		result.Error = err.Error()
		return errors.Join(err, c.result(result))
	}

	var rows [][]string
	for _, w := range p.warnings {
		rows = append(rows, []string{cmd.File + ": warning: " + w})
	}
	count := plural(len(p.warnings), "warning", "warnings")
	rows = append(rows, []string{fmt.Sprintf("%s is valid: %s, %s, %s", cmd.File, plural(result.Hosts, "host", "hosts"), plural(result.Routes, "route", "routes"), count)})
	if err := c.result(result, rows...); err != nil || !cmd.Strict || len(p.warnings) == 0 {
		return err
	}
	return fmt.Errorf("%s has %s, and --strict is set", cmd.File, count)
}

type policyExplain struct {
	File   string `arg:"" help:"A policy file, in YAML or JSON."`
	Method string `arg:"" help:"Such as GET."`
	URL    string `arg:"" help:"Such as https://api.example.com/charges. Nothing is sent."`
}

func (cmd *policyExplain) Run(c *console) error {
	req, err := http.NewRequest(strings.ToUpper(cmd.Method), cmd.URL, nil)
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return usagef("want a method and then a whole URL, such as GET https://api.example.com/charges")
	}
	p, err := loadPolicy(cmd.File)
	if err != nil {
		return err
	}
	type setting struct {
		Field  string `json:"field"`
		Value  string `json:"value"`
		Source string `json:"source,omitempty"`
		Key    string `json:"key,omitempty"`
	}
	var settings []setting
	rows := [][]string{{"SETTING", "VALUE", "FROM"}}
	for _, s := range p.transport.Explain(req) {
		settings = append(settings, setting{Field: s.Field, Value: s.Value, Source: s.Source, Key: s.Key})
		from := strings.ToLower(s.Source) // as the file has it
		if s.Key != "" {
			from += ": " + s.Key
		} else if from == "" {
			from = "built in"
		}
		rows = append(rows, []string{s.Field, s.Value, from})
	}
	return c.result(settings, rows...)
}
