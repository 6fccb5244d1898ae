package otelsteady_test

import (
	"net/http"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/steady/steady/otelsteady"
	"github.com/steady/steady/outbox"
)

// outboxGauges returns each point under its metric's name and its attributes.
func outboxGauges(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	points := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			name := func(set attribute.Set) string { return m.Name + " " + set.Encoded(attribute.DefaultEncoder()) }
			switch gauge := m.Data.(type) {
			case metricdata.Gauge[int64]:
				for _, p := range gauge.DataPoints {
					points[name(p.Attributes)] = float64(p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range gauge.DataPoints {
					points[name(p.Attributes)] = p.Value
				}
			}
		}
	}
	return points
}

func TestOutboxGauges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box, err := outbox.Open(filepath.Join(t.TempDir(), "outbox.db"), outbox.Config{})
		require.NoError(t, err)
		reader := sdkmetric.NewManualReader()
		unregister, err := otelsteady.InstrumentOutbox(box, otelsteady.Config{
			MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
			Attributes:    []attribute.KeyValue{attribute.String("box", "hooks")},
		})
		require.NoError(t, err)
		assert.Contains(t, outboxGauges(t, reader), "steady.outbox.oldest_age box=hooks,steady.outbox.status=pending")

		later := outbox.Options{NotBefore: time.Now().Add(time.Hour)}
		for _, opts := range []outbox.Options{{Expires: time.Now().Add(time.Second)}, later, later} {
			req, err := http.NewRequest(http.MethodPost, "http://api.test", nil)
			require.NoError(t, err)
			_, err = box.EnqueueWith(req, opts)
			require.NoError(t, err)
			time.Sleep(time.Minute)
		}
		require.NoError(t, box.Drain(t.Context()))
		assert.Equal(t, map[string]float64{
			"steady.outbox.entries box=hooks,steady.outbox.status=pending":    2,
			"steady.outbox.entries box=hooks,steady.outbox.status=processing": 0,
			"steady.outbox.entries box=hooks,steady.outbox.status=failed":     1,
			"steady.outbox.oldest_age box=hooks,steady.outbox.status=pending": 120,
			"steady.outbox.oldest_age box=hooks,steady.outbox.status=failed":  180,
		}, outboxGauges(t, reader))

		require.NoError(t, box.Close())
		assert.Empty(t, outboxGauges(t, reader), "a store that fails does not fail the collection")
		require.NoError(t, unregister())
	})
}
