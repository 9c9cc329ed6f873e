// The API's calls and bodies, as types. `openapi.ts` is generated from the OpenAPI document by the build.

import type { components, paths } from "./openapi.js";

/** The API's bodies by name, such as `Schemas["Message"]`. */
export type Schemas = components["schemas"];

type Method = "get" | "put" | "post" | "delete";
type MethodsOf<P extends keyof paths> = { [M in Method]: paths[P][M] extends undefined ? never : M }[Method];
type JsonPath = Exclude<keyof paths, "/metrics">;
type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : undefined;

/** A method and a path, such as `"GET /queues/{queue}"`. */
export type Route = { [P in JsonPath]: `${Uppercase<MethodsOf<P>>} ${P}` }[JsonPath];

type Operation<R extends Route> = R extends `${infer M} ${infer P extends keyof paths}`
  ? paths[P][Lowercase<M> & Method]
  : never;

type Parts<O> = (O extends { parameters: infer P } ? Omit<P, "header" | "cookie"> : never) &
  (O extends { requestBody: infer B } ? { body: Json<B> } : { body?: never }) & { signal?: AbortSignal };

/** What a route takes. It can be left out if none of it is required. */
export type Arguments<R extends Route> =
  {} extends Parts<Operation<R>> ? [parts?: Parts<Operation<R>>] : [parts: Parts<Operation<R>>];

/** What a route answers when it succeeds. */
export type Answer<R extends Route> =
  Operation<R> extends { responses: infer All } ? Json<All[keyof All & (200 | 201 | 202 | 204)]> : never;
