-- An issuer's published keys, shared by all workers.
--
-- A private cache holds the current key set. Each worker looks at it a few times a second, so what one worker fetches
-- reaches the others, and keys that were rotated out stop working everywhere. Fetches go through a cached remote:
-- concurrent ones become one, and the remote's short TTL is what bounds their rate.
local cache = require "moongate.cache"
local core = require "moongate.core"
local json = require "moongate.json"
local keys = require "moongate.auth.keys"
local remote = require "moongate.remote"
local runtime = require "moongate.runtime"

local jwks = {}

local KEEP = "5m"
local REFETCH_INTERVAL = "5s"
local RECHECK_SECONDS = 0.1
local RETRY_SECONDS = 2
-- While its keys still serve, a worker lets only one request in so long wait for an issuer that may be hanging.
local RENEW_SECONDS = 30
-- How long the last keys outlast an issuer that cannot be reached.
local OUTAGE_SECONDS = 3600
local MAX_BYTES = 1024 * 1024
local NEVER = -math.huge

---@class mg.Jwks
---@field allowed? table<string, boolean>
---@field store mg.Cache
---@field fetch mg.Callable
---@field text? string the key set that `keys` was read from
---@field keys? mg.VerificationKey[]
---@field confirmed_at number
---@field failed_at number
---@field checked_at number
---@field renewed_at number
local Jwks = {}
Jwks.__index = Jwks

---@param options { jwks: string, tls: table?, proxy: string? }
---@param allowed table<string, boolean>?
---@param path string
---@return mg.Jwks
function jwks.open(options, allowed, path)
  local store = cache.private("jwks " .. options.jwks, 64 * MAX_BYTES)
  local http = { method = "GET", url = options.jwks, timeout = "5s", maxResponseBytes = MAX_BYTES }
  http.tls, http.proxy = options.tls, options.proxy
  local fetch = remote.internal("jwks", {
    -- Each reason has its own entry, so a routine fetch does not delay the one for a new key.
    input = { reason = "string" },
    output = { keys = { "any" } },
    client = { transport = "http", http = http },
    response = { mappings = { { path = "/keys", output = "keys" } } },
    cache = { name = "jwks", ttl = REFETCH_INTERVAL, partition = { "reason" } },
  }, path, store)
  return setmetatable({
    allowed = allowed,
    store = store,
    fetch = fetch,
    confirmed_at = NEVER,
    failed_at = NEVER,
    checked_at = NEVER,
    renewed_at = NEVER,
  }, Jwks)
end

---@param text string
function Jwks:adopt(text)
  if text ~= self.text then
    self.text, self.keys = text, keys.from_list(json.decode(text), self.allowed, true)
  end
  self.confirmed_at = runtime.now()
end

---@param reason "expired"|"unknown key"
function Jwks:download(reason)
  if math.abs(runtime.now() - self.failed_at) < RETRY_SECONDS then
    return
  end
  local fetched, err = self.fetch { reason = reason }
  if not fetched then
    self.failed_at = runtime.now()
    runtime.log("warn", "cannot fetch the keys that verify tokens", { cause = tostring(err) })
    return
  end
  local text = core.json.encode_sorted(fetched.keys)
  self.store:set("keys", text, KEEP)
  self:adopt(text)
end

--- The same list for as long as the issuer's keys are the same.
---@param now number
---@return mg.VerificationKey[]?
---@return mg.Error?
function Jwks:current(now)
  local usable = now - self.confirmed_at < OUTAGE_SECONDS
  if usable and math.abs(now - self.checked_at) < RECHECK_SECONDS then
    return self.keys
  end
  self.checked_at = now
  local text = self.store:get "keys"
  if text then
    self:adopt(text)
  elseif not usable or math.abs(now - self.renewed_at) >= RENEW_SECONDS then
    self.renewed_at = now
    self:download "expired"
  end
  if now - self.confirmed_at < OUTAGE_SECONDS then
    return self.keys
  end
  local message = "the keys that verify tokens cannot be fetched"
  return nil, core.failure.new { kind = "unavailable", message = message, retryable = true }
end

--- Asks the issuer again, unless that was done a moment ago.
---@return mg.VerificationKey[]
function Jwks:refetch()
  self:download "unknown key"
  return self.keys
end

return jwks
