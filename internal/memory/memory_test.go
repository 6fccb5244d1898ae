package memory

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBudget(t *testing.T) {
	var b Budget
	assert.True(t, b.Take(Limit-1, 0))
	assert.False(t, b.Take(2, 0))
	assert.True(t, b.Take(2, 2*Limit), "a user's larger setting raises the bound")
	b.Give(Limit)
	assert.EqualValues(t, 1, b.Held())
	assert.True(t, (*Budget)(nil).Take(2*Limit, 0))
}
