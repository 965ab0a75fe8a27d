// Calls each shelf through types that are generated from the service's OpenAPI document.
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

declare const process: { argv: string[] };
const [baseUrl, token] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });

const ids = ({ data }: { data?: components["schemas"]["Answer"] }) => data?.items.map((one) => one.id);

const recommend = { src: "u0", tag: ["office"], context: ["pen", "spade"], k: 1 };
const refused = await client.GET("/v1/similar", {
  // @ts-expect-error: the document has the values of `seen`
  params: { query: { id: "pen", seen: "hide" } },
});
console.log(
  JSON.stringify({
    recommend: ids(await client.GET("/v1/recommend", { params: { query: recommend } })),
    similar: ids(await client.POST("/v1/similar", { body: { id: "pen", among: ["lamp", 7], k: 5 } })),
    together: ids(await client.GET("/v1/together", { params: { query: { id: ["bread"], k: 1 } } })),
    audience: ids(await client.POST("/v1/audience", { body: { id: "pen", among: ["u0", "u2"] } })),
    refused: refused.error?.error,
  }),
);
