"""An S3 server on loopback that is as strict as Amazon's about signatures, under Object Lock."""

import base64
import hashlib
import hmac
import http.server
import os
import re
import threading
from urllib.parse import quote, unquote, urlsplit

TOKEN = "next+page/=="


def signature(handler, path, query, scope, names):
    headers = "".join(f"{name}:{handler.headers[name]}\n" for name in names.split(";"))
    pairs = "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))
    payload = handler.headers["x-amz-content-sha256"]
    canonical = "\n".join([handler.command, quote(path), pairs, headers, names, payload])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", handler.headers["x-amz-date"], scope, digest])
    key = f"AWS4{handler.server.secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": '"0"', **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code></Error>".encode())

    def serve(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pairs = [pair.partition("=") for pair in url.query.split("&") if pair]
        query = {name: unquote(value.replace("+", " ")) for name, _, value in pairs}
        path = unquote(url.path)
        form = r"AWS4-HMAC-SHA256 Credential=[^/]+/(.+), SignedHeaders=(.+), Signature=(.+)"
        scope, names, given = re.fullmatch(form, self.headers["Authorization"]).groups()
        needed = {n.lower() for n in self.headers if re.match("(?i)host|x-amz-|content-md5", n)}
        if given != signature(self, path, query, scope, names) or needed - {*names.split(";")}:
            return self.refuse(403, "SignatureDoesNotMatch")
        server.log.append(self.command)
        if self.command in server.stalled:
            server.closing.wait()
            self.close_connection = True
            return None
        if self.command == "PUT":
            if "Content-MD5" not in self.headers:
                return self.refuse(400, "InvalidRequest")
            body = server.damage.pop() + body[1:] if server.damage else body
            if base64.b64decode(self.headers["Content-MD5"]) != hashlib.md5(body).digest():
                return self.refuse(400, "BadDigest")
        return self.answer(path.removeprefix("/bucket").removeprefix("/"), query, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def answer(self, key, query, body):
        objects, uploads = self.server.objects, self.server.uploads
        if "uploads" in query:
            uploads[f"up+{key}"] = {}
            self.reply(200, f"<R><UploadId>up+{key}</UploadId></R>".encode())
        elif "partNumber" in query:
            uploads[query["uploadId"]][int(query["partNumber"])] = body
            self.reply(200)
        elif "uploadId" in query:
            parts = uploads.pop(query["uploadId"])
            if self.command == "POST":
                objects[key] = b"".join(parts[number] for number in sorted(parts))
            self.reply(200, b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
        elif not key:
            self.reply(200, self.listing(query).encode())
        elif self.command == "PUT":
            objects[key] = body
            self.reply(200)
        elif self.command == "DELETE":
            objects.pop(key, None)
            self.reply(204)
        else:
            self.reply(200, objects[key]) if key in objects else self.refuse(404, "NoSuchKey")

    def listing(self, query):
        """One key to a page."""
        page = int(query.get("continuation-token", "0").removeprefix(TOKEN))
        keys = sorted(key for key in self.server.objects if key.startswith(query.get("prefix", "")))
        xml = "<EncodingType>url</EncodingType>"
        for key in keys[page : page + 1]:
            size = len(self.server.objects[key])
            xml += f"<Contents><Key>{quote(key)}</Key><Size>{size}</Size></Contents>"
        if page + 1 < len(keys):
            xml += "<IsTruncated>true</IsTruncated>"
            xml += f"<NextContinuationToken>{TOKEN}{page + 1}</NextContinuationToken>"
        return f"<ListBucketResult>{xml}</ListBucketResult>"


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/bucket"
        self.secret = os.environ["AWS_SECRET_ACCESS_KEY"]
        self.objects, self.uploads, self.log = {}, {}, []
        self.stalled = set()  # methods that get no answer
        self.damage = []  # the first bytes that the next puts arrive with
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
