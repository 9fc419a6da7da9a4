-- mg.crypto: enough to check a signed webhook. The functions are C's own, so this file only gives them their types.
local core = require "moongate.core"

---@alias mg.HashName "sha1"|"sha256"|"sha384"|"sha512"

---@class mg.Crypto
---@field hmac fun(algorithm: mg.HashName, key: string, text: string): string The signature, as raw bytes.
---@field sha256 fun(text: string): string The digest, as raw bytes.
---@field equal fun(a: string?, b: string?): boolean Compares in constant time; nil equals nothing.
---@field hex fun(bytes: string): string In lower case.
---@field base64 fun(bytes: string): string In the standard alphabet, padded.
---@field fromHex fun(text: string?): string?, mg.Error? Takes either case.
---@field fromBase64 fun(text: string?): string?, mg.Error? Takes the standard or the URL alphabet, padded or not.
local crypto = core.crypto

return crypto
