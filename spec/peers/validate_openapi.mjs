// Checks the OpenAPI document on standard input with a published validator, and prints the verdict.
import { json } from "node:stream/consumers";
import { Validator } from "@seriousme/openapi-schema-validator";

const validator = new Validator();
const verdict = await validator.validate(await json(process.stdin));
console.log(JSON.stringify({ ...verdict, version: validator.version }));
