"""The OpenAPI document, made from the endpoints' own models and docstrings."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema
from starlette.routing import compile_path

from jingwei.core.data import JsonObject
from jingwei.server.endpoints import Endpoint
from jingwei.server.problems import ErrorBody

_Schemas = dict[tuple[Any, JsonSchemaMode], JsonObject]


def document(endpoints: Sequence[Endpoint]) -> JsonObject:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(ErrorBody, "serialization")]
    for endpoint in endpoints:
        if "body" in endpoint.hints:
            models.append((endpoint.hints["body"], "validation"))
        if result := _result_of(endpoint):
            models.append((result, "serialization"))
    schemas, definitions = models_json_schema(models, ref_template="#/components/schemas/{model}")

    paths: JsonObject = {}
    for endpoint in endpoints:
        _, path, parameters = compile_path(endpoint.path)
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, list(parameters), schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Jingwei", "version": version("jingwei-runtime")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _result_of(endpoint: Endpoint) -> type[BaseModel] | None:
    returned: type = endpoint.hints["return"]
    return returned if issubclass(returned, BaseModel) else endpoint.event


def _operation(endpoint: Endpoint, path_parameters: list[str], schemas: _Schemas) -> JsonObject:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in path_parameters
    ]
    if "query" in endpoint.hints:
        query = endpoint.hints["query"].model_json_schema()
        for name, schema in query["properties"].items():
            required = name in query.get("required", ())
            parameters.append({"name": name, "in": "query", "required": required, "schema": schema})

    result = _result_of(endpoint)
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    operation: JsonObject = {
        "operationId": endpoint.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "responses": {
            "200": {
                "description": "A stream. The schema is that of each event." if endpoint.streams else "Done.",
                "content": {
                    endpoint.media_type: {"schema": schemas[result, "serialization"] if result else {}}
                },
            },
            "default": {
                "description": "Refused, or unavailable.",
                "content": {"application/json": {"schema": schemas[ErrorBody, "serialization"]}},
            },
        },
    }
    if "body" in endpoint.hints:
        schema = schemas[endpoint.hints["body"], "validation"]
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return operation
