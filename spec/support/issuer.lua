-- Drives spec/peers/issuer.mjs: a real OAuth server, and a signer of tokens with any claims.
local cjson = require "cjson"
local http = require "spec.support.http"
local peers = require "spec.support.peers"
local process = require "spec.support.process"

---@class spec.Issuer: spec.Process
---@field url string also the `iss` of its tokens
local Issuer = process.subclass()

---@param action "rotate"|"generate"|"sign"|"state"
---@param arguments? table
---@return table
function Issuer:control(action, arguments)
  return cjson.decode(http.request(self.url, "POST /control/" .. action, { json = arguments or {} }).body)
end

--- A token for the audience "api", from the client-credentials grant.
---@return string
function Issuer:grant()
  local headers = { ["Content-Type"] = "application/x-www-form-urlencoded" }
  local body = "grant_type=client_credentials&aud=api&scope=read"
  return http.request(self.url, "POST /token", { headers = headers, body = body }).json.access_token
end

--- A token that is valid for the audience "api", except as `claims` say; false leaves a claim out.
---@param claims? table
---@param signing? { header: table?, key: table?, secret: string?, payload: string? }
---@return string
function Issuer:token(claims, signing)
  local all, arguments = { iss = self.url, aud = "api", sub = "ada", exp = os.time() + 600 }, {}
  for name, value in pairs(claims or {}) do
    all[name] = value or nil
  end
  arguments.payload = cjson.encode(all)
  for name, value in pairs(signing or {}) do
    arguments[name] = value
  end
  return self:control("sign", arguments).token
end

--- How often its keys have been asked for.
---@return integer
function Issuer:fetches()
  return self:control("state").fetches
end

---@return spec.Issuer
return function()
  return setmetatable(peers.node "issuer.mjs", Issuer)
end
