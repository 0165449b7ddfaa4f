// Publishes a model, takes its gradient and reads an error. Usage: node example.js URL

import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

const client = createClient<paths>({ baseUrl: process.argv[2] });

const compile = (expr: string) =>
  client.POST("/v1/pipelines", {
    body: {
      inputs: [{ name: "x", dtype: "float64", shape: ["N"] }, { name: "w", dtype: "float64" }],
      stages: [{ name: "loss", expr }],
      outputs: ["loss"],
    },
  });

const { data: compiled } = await compile("sum(w * x * x)");
const { data: model } = await client.POST("/v1/models/{name}", {
  params: { path: { name: "squares" } },
  body: { pipeline: compiled!.id, inputs: { w: { data: [2] } } },
});
const { data: result } = await client.POST("/v1/pipelines/{id}/gradient", {
  params: { path: { id: `squares@${model!.version}` } },
  body: { inputs: { x: { data: [0.123456789012, -2.5] } } },
});
console.log(...result!.gradients.x.data!);

const { error } = await compile("sum(x * y)");
console.log(error!.code, error!.pointer, error!.column);
