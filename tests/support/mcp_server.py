"""A small MCP server for tests: `mcp_server.py stdio|http modern|legacy [PORT]`.

Over HTTP it prints its port once it listens.
"""

import base64
import json
import os
import socket
import sys

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.message import SessionMessage

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
TOKEN = "test-token-0123456789"
ADD = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
NAMES = "add pid fail refuse structured picture count hang stopped grow die env version".split()  # noqa: SIM905
ODD_NAMES = ["files.read", "files/read", "files_read", "x" * 100, "finish", "météo"]


def text(value, **fields):
    return types.CallToolResult(content=[types.TextContent(text=str(value))], **fields)


class Tools:
    def __init__(self, legacy):
        self.legacy = legacy
        self.names = NAMES + ODD_NAMES
        self.bus = InMemorySubscriptionBus()
        self.stopped = anyio.Event()

    async def list(self, ctx, params):
        start = int(params.cursor) if params and params.cursor else 0
        tools = [
            types.Tool(
                name=name,
                description=f"The {name} tool.",
                input_schema=ADD if name == "add" else {"type": "object"},
            )
            for name in self.names[start : start + 7]
        ]
        more = start + 7 < len(self.names)
        return types.ListToolsResult(tools=tools, next_cursor=str(start + 7) if more else None)

    async def call(self, ctx, params):
        arguments = params.arguments or {}
        match params.name:
            case "add":
                return text(arguments["a"] + arguments["b"])
            case "pid":
                return text(os.getpid())
            case "version":
                return text(ctx.protocol_version)
            case "env":
                return text(json.dumps(dict(os.environ, cwd=os.getcwd())))
            case "fail":
                return text(f"no such city, with key {TOKEN}", is_error=True)
            case "refuse":
                raise MCPError(types.INVALID_PARAMS, "not today")
            case "structured":
                content = [types.TextContent(text=each) for each in arguments["texts"]]
                return types.CallToolResult(content=content, structured_content=arguments["data"])
            case "picture":
                data = base64.b64encode(PNG).decode()
                blob = types.BlobResourceContents(uri="file:///a.bin", blob=data)
                note = types.TextResourceContents(uri="file:///a.txt", text="a note")
                return types.CallToolResult(
                    content=[
                        types.TextContent(text="a chart"),
                        types.ImageContent(data=data, mime_type="image/png"),
                        types.EmbeddedResource(resource=blob),
                        types.EmbeddedResource(resource=note),
                        types.ResourceLink(name="more", uri="file:///b.txt"),
                    ]
                )
            case "count":
                await ctx.session.report_progress(1, 2)
                await ctx.session.report_progress(2, 2, "nearly there")
                return text("counted")
            case "hang":
                self.stopped = stopped = anyio.Event()
                try:
                    await ctx.session.report_progress(0, None, "hanging")
                    await anyio.sleep_forever()
                finally:
                    stopped.set()
            case "stopped":
                await self.stopped.wait()
                return text("stopped")
            case "grow":
                self.names = [*self.names, arguments["name"]]
                if self.legacy:
                    await ctx.session.send_tool_list_changed()
                else:
                    await self.bus.publish(ToolsListChanged())
                return text("grown")
            case "die":
                os._exit(1)
        return text(params.name)


async def refuse_discovery(ctx, params):
    raise MCPError(types.METHOD_NOT_FOUND, "Method not found")


async def main(transport, era, port="0"):
    tools = Tools(era == "legacy")
    server = Server(
        "test",
        on_list_tools=tools.list,
        on_call_tool=tools.call,
        on_subscriptions_listen=ListenHandler(tools.bus),
    )
    if transport == "stdio":
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server() as (read, write):
            if tools.legacy:  # as servers from before `server/discover` answer it
                probe = (await read.receive()).message
                error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
                reply = types.JSONRPCError(jsonrpc="2.0", id=probe.id, error=error)
                await write.send(SessionMessage(reply))
            await server.run(read, write, options)
        return

    import uvicorn
    from starlette.responses import Response

    if tools.legacy:
        server.add_request_handler("server/discover", types.RequestParams, refuse_discovery)
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        wanted = (b"authorization", f"Bearer {TOKEN}".encode())
        allowed = scope["type"] != "http" or wanted in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(port)))
    print(listener.getsockname()[1], flush=True)
    await uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).serve([listener])


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
