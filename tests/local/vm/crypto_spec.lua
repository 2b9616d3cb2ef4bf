-- neap.crypto, neap.base64 and neap.hex against published vectors, and the example that uses them.

local neap = require("support.neap")
local scratch = require("support.scratch")

local SPEC = [[
  local neap = require "neap"
  local base64, crypto, hex = neap.base64, neap.crypto, neap.hex

  it("hashes as FIPS 180 does", function()
    for message, digest in pairs {
      [""] = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
      abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
      [("a"):rep(1e6)] = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
    } do
      assert.equal(digest, hex.encode(crypto.sha256(message)))
    end
  end)

  it("signs as RFC 2202 and RFC 4231 do", function()
    local function mac(...) return hex.encode(crypto.hmac(...)) end
    for algorithm, expected in pairs {
      sha1 = "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79",
      sha256 = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      sha384 = "af45d2e376484031617f78d2b58a6b1b9c7ef464f5a01b47e42ec3736322445e"
        .. "8e2240ca5e69e2c78b3239ecfab21649",
      sha512 = "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea250554"
        .. "9758bf75c05a994a6d034f65f8f0e6fdcaeab1a34d4a6b4b636e070a38bce737",
    } do
      assert.equal(expected, mac(algorithm, "Jefe", "what do ya want for nothing?"))
    end
    assert.equal("60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
      mac("sha256", ("\170"):rep(131), "Test Using Larger Than Block-Size Key - Hash Key First"))
    assert.equal("b613679a0814d9ec772f95d778c35fc5ff1697c493715653c6c712144292c5ad",
      mac("sha256", "", ""))
  end)

  it("encodes and decodes as RFC 4648 does", function()
    for size, text in ipairs { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy" } do
      local bytes = ("foobar"):sub(1, size - 1)
      assert.same({ text, bytes }, { base64.encode(bytes), base64.decode(text) })
      assert.equal(bytes, hex.decode(("666F6F626172"):sub(1, #bytes * 2)))
    end
    assert.same({ "AP/+", "00fffe" }, { base64.encode "\0\255\254", hex.encode "\0\255\254" })
    assert.equal("\0\255\254f", base64.decode "AP_-\nZg")
  end)

  it("returns a cause for text that does not decode", function()
    for text, codec in pairs { Z = base64, ["Zg=g"] = base64, abc = hex, ["0x"] = hex } do
      local bytes, err = codec.decode(text)
      assert.is_nil(bytes)
      assert.matches("^not ", err)
    end
  end)

  it("compares whole strings", function()
    assert.is_true(crypto.equal("a\0b", "a\0b") and crypto.equal("", ""))
    assert.is_false(crypto.equal("a\0b", "a\0c") or crypto.equal("a", "ab"))
  end)

  it("gives as many random bytes as asked for, new each time", function()
    assert.same({ 0, 33 }, { #crypto.random(0), #crypto.random(33) })
    assert.not_equal(crypto.random(16), crypto.random(16))
  end)

  it("refuses bad arguments, without quoting what may be a key", function()
    local _, err = pcall(crypto.hmac, "top secret", "message")
    assert.matches("takes the algorithm, the key and the message", err)
    assert.not_matches("top secret", err)
    assert.error_matches(function() crypto.hmac("sha256", nil, "") end, "the key must be a string")
    assert.error_matches(function() crypto.random(-1) end, "the size must be a whole number")
    assert.error_matches(function() hex.encode(255) end, "must be a string")
  end)
]]

local function passes(dir, count)
  local result = neap.command({ "test", dir })
  assert.equal(0, result.code, result.output .. result.errors)
  assert.matches(count .. " successes / 0 failures / 0 errors", result.output, 1, true)
end

describe("signing", function()
  it("agrees with the published vectors", function()
    passes(scratch.folder({ ["app.lua"] = "", ["app_spec.lua"] = SPEC }), 7)
  end)

  it("passes the webhooks example", function()
    passes("scripts/webhooks", 9)
  end)
end)
