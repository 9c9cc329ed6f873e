// The API's calls and bodies, as types. `openapi.ts` is generated from the OpenAPI document by the build.

import type { components, paths } from "./openapi.js";

/** The API's bodies by name, such as `Schemas["Message"]`. */
export type Schemas = components["schemas"];

type Method = "get" | "put" | "post" | "delete";
type MethodsOf<P extends keyof paths> = { [M in Method]: paths[P][M] extends undefined ? never : M }[Method];
type JsonPath = Exclude<keyof paths, "/metrics">;
type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : undefined;

type PartsOf<O> = (O extends { parameters: infer P } ? Omit<P, "header" | "cookie"> : never) &
  (O extends { requestBody: infer B } ? { body: Json<B> } : { body?: never }) & { signal?: AbortSignal };
type AnswerOf<O> = O extends { responses: infer All } ? Json<All[keyof All & (200 | 201 | 202 | 204)]> : never;

type Entry = {
  [P in JsonPath]: { [M in MethodsOf<P>]: { route: `${Uppercase<M>} ${P}`; operation: paths[P][M] } }[MethodsOf<P>];
}[JsonPath];

// A table of plain types. Working them out from a route at each use multiplies unions until the compiler gives up.
type Routes = {
  [E in Entry as E["route"]]: { arguments: ArgumentsOf<PartsOf<E["operation"]>>; answer: AnswerOf<E["operation"]> };
};
type ArgumentsOf<Parts> = {} extends Parts ? [parts?: Parts] : [parts: Parts];

/** A method and a path, such as `"GET /queues/{queue}"`. */
export type Route = keyof Routes;

/** What a route takes. It can be left out if none of it is required. */
export type Arguments<R extends Route> = Routes[R]["arguments"];

/** What a route answers when it succeeds. */
export type Answer<R extends Route> = Routes[R]["answer"];
