-- A token bucket as one time, "full": when it will be full again. All times are microseconds.
--
--   reserve INTERVAL BURST N MAXWAIT   returns the wait for N tokens, and takes them if it is within MAXWAIT
--   pause DURATION                     holds back later reservations

local key = KEYS[1]
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local state = redis.call('HMGET', key, 'full', 'paused', 'interval')
local start = math.max(now, tonumber(state[2]) or 0)
local full = math.max(start, tonumber(state[1]) or 0)
local wait = 0

-- Lua's own conversion keeps only 14 digits.
local function text(number) return string.format('%.17g', number) end

if ARGV[1] == 'pause' then
  start = math.max(start, now + ARGV[2])
  full = math.max(full, start)
  redis.call('HSET', key, 'paused', text(start))
else
  local interval, burst, n = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
  -- What is owed is tokens, not time, so a new rate takes effect at once.
  local owed = (full - start) / (tonumber(state[3]) or interval) + n
  full = start + owed * interval
  wait = start - now + math.max(0, owed - burst) * interval
  if wait > tonumber(ARGV[5]) then return math.ceil(wait) end
  redis.call('HSET', key, 'full', text(full), 'interval', ARGV[2])
end

redis.call('PEXPIRE', key, text(math.ceil((full - now) / 1000) + 1000))
return math.ceil(wait)
