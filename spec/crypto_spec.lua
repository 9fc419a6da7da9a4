local crypto = require("moongate").crypto

describe("mg.crypto", function()
  it("gives the SHA-256 digests of FIPS 180", function()
    assert.equal("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", crypto.hex(crypto.sha256 "abc"))
    assert.equal("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", crypto.hex(crypto.sha256 ""))
  end)

  it("gives the HMACs of RFC 2202 and RFC 4231", function()
    for algorithm, beginning in pairs {
      sha1 = "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79",
      sha256 = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      sha384 = "af45d2e376484031617f78d2b58a6b1b9c7ef464f5a01b47e42ec3736322445e",
      SHA512 = "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea250554",
    } do
      local signature = crypto.hmac(algorithm, "Jefe", "what do ya want for nothing?")
      assert.equal(beginning, crypto.hex(signature):sub(1, #beginning))
    end
    assert.equal(32, #crypto.hmac("sha256", "", ""))
  end)

  it("raises for an unknown algorithm without quoting what may be the key", function()
    local ok, message = pcall(crypto.hmac, "my-secret", "text", "sha256")
    assert.is_false(ok)
    assert.matches("hmac(algorithm, key, text)", message, 1, true)
    assert.not_matches("my-secret", message, 1, true)
  end)

  it("compares whole strings, and finds nil equal to nothing", function()
    assert.is_true(crypto.equal("a\0b", "a\0b"))
    for _, pair in ipairs { { "a\0b", "a\0c" }, { "ab", "a" }, { "", nil }, { nil, "" }, { nil, nil } } do
      assert.is_false(crypto.equal(pair[1], pair[2]))
    end
  end)

  it("encodes and decodes the base64 of RFC 4648", function()
    for bytes, text in pairs { [""] = "", f = "Zg==", fo = "Zm8=", foo = "Zm9v", ["\251\255"] = "+/8=" } do
      assert.equal(text, crypto.base64(bytes))
      assert.equal(bytes, crypto.fromBase64(text))
      assert.equal(bytes, crypto.fromBase64((text:gsub("[+/=]", { ["+"] = "-", ["/"] = "_", ["="] = "" }))))
    end
  end)

  it("decodes hexadecimal in either case", function()
    assert.equal("\0\171\255", crypto.fromHex "00aBfF")
  end)

  it("returns an error for text that is not in the encoding, or is missing", function()
    for decoder, texts in pairs {
      fromHex = { "a", "0g", "g0", "0x00", " 00 " },
      fromBase64 = { "Z", "Zg=", "Z===", "Z=g=", "====", "Zm9v\n", "    Zm9v", "Zm9v\r\n\r\n", "Zm9\0", "Zm9é" },
    } do
      for index = 1, #texts + 1 do
        local bytes, err = crypto[decoder](texts[index])
        assert.is_nil(bytes, texts[index])
        assert.equal("input", err.kind)
      end
    end
  end)
end)
