// Runs each recorded GraphQL request against GitHub's published schema, with the test server's answer as the
// data, and prints what the schema makes of it.
import { readFileSync } from "node:fs";
import { schema } from "@octokit/graphql-schema";
import { buildClientSchema, graphql } from "graphql";

const github = buildClientSchema(schema.json, { assumeValid: true });
const results = [];
for (const { query, variables, data } of JSON.parse(readFileSync(0, "utf8"))) {
  results.push(await graphql({ schema: github, source: query, variableValues: variables, rootValue: data }));
}
console.log(JSON.stringify(results));
