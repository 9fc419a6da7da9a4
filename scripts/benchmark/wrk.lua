-- wrk's side of a round. Its settings come from the environment, and it reports in one line.
-- luacheck: globals wrk setup request response delay done wrong
local body_file, expected = os.getenv "WRK_BODY", os.getenv "WRK_EXPECT"
local keys, pause = tonumber(os.getenv "WRK_KEYS"), tonumber(os.getenv "WRK_PAUSE_MS")

if body_file then
  wrk.method, wrk.body = "POST", assert(io.open(body_file)):read "*a"
end

if keys then
  math.randomseed(os.time())
  function request()
    return wrk.format(nil, nil, { Authorization = "Bearer " .. math.random(keys) })
  end
end

-- Tool calls report a failure with status 200, so their bodies must be read.
wrong = 0
if expected then
  function response(_, _, body)
    wrong = wrong + (body:find(expected, 1, true) and 0 or 1)
  end
end

-- wrk waits whole milliseconds: rounding at random keeps the mean.
if pause then
  function delay()
    return math.floor(pause + math.random())
  end
end

local thread
function setup(only_thread)
  thread = only_thread
end

function done(summary, latency)
  local errors = thread:get "wrong"
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  print(("result %d %d %d %d"):format(summary.requests, summary.duration, errors, latency:percentile(99)))
end
