"""Just enough of the W&B server, on loopback, for a real agent and real runs."""

import gzip
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbStubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), WandbStubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sweep = ""
        self.commands = []
        self.configs = {}
        self.history = defaultdict(list)
        self.summaries = {}
        self.exit_codes = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def build_environment(self, home):
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40,
            "HOME": str(home),
        }

    def answer_query(self, operation, variables):
        project = {"name": "inferl", "entity": {"name": "me"}}
        name = variables.get("name")
        if "Viewer" in operation:
            user = {
                "id": "1",
                "entity": "me",
                "username": "me",
                "name": "me",
                "email": "",
                "admin": False,
            }
            return {"viewer": {**user, "flags": "{}", "teams": {"edges": []}, "deletedAt": None}}
        if operation == "SweepWithRuns":
            sweep = {"id": "1", "name": "sweep", "state": "RUNNING", "config": self.sweep}
            return {"project": {"sweep": {**sweep, "runs": {"edges": []}}}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "Heartbeat" in operation:
            commands, self.commands = self.commands, []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if operation == "UpsertBucket":
            self.configs.setdefault(name, {}).update(json.loads(variables.get("config") or "{}"))
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if operation == "CreateRunFiles":
            files = [
                {"name": file, "uploadUrl": f"{self.url}/upload"} for file in variables["files"]
            ]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if operation == "RunResumeStatus" and name in self.configs:
            rows = self.history[name]
            run = {"id": name, "name": name, "config": "{}", "wandbConfig": '{"t": 1}'}
            run.update(
                historyLineCount=len(rows), eventsLineCount=0, logLineCount=0, eventsTail="[]"
            )
            run.update(historyTail=json.dumps([json.dumps(rows[-1])]))
            run.update(summaryMetrics=json.dumps(self.summaries[name]))
            return {"model": {**project, "id": "1", "bucket": run}}
        return {}

    def record_stream(self, run, files):
        if history := files.get("wandb-history.jsonl"):
            self.history[run][history["offset"] :] = map(json.loads, history["content"])
        if summary := files.get("wandb-summary.json"):
            self.summaries[run] = json.loads(summary["content"][-1])


class WandbStubHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        reply = {}
        if self.path.endswith("/file_stream"):
            run = self.path.split("/")[-2]
            self.server.record_stream(run, request.get("files") or {})
            if request.get("complete"):
                self.server.exit_codes[run] = request.get("exitcode", 0)
        elif operation := re.search(r"(?:query|mutation) (\w+)", request.get("query", "")):
            reply = {"data": self.server.answer_query(operation[1], request.get("variables") or {})}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
