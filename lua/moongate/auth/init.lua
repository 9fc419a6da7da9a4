-- The built-in ways to identify a caller: mg.auth.
return {
  jwt = require("moongate.auth.jwt").declare,
  apiKey = require("moongate.auth.api_key").declare,
}
