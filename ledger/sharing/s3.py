"""A client for the objects under one prefix of an S3 bucket. It finds the endpoint and credentials as AWS tools do."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from ledger.errors import BadInput, Diagnostic, LedgerError, create_missing_extra_error

CONNECTION_COUNT = 16

_MIN_PART_BYTES = 16 << 20
_MAX_PART_COUNT = 10_000
_READ_TIMEOUT_SECONDS = 60
_MAX_ERROR_CODE_LENGTH = 40

_CREDENTIALS_HINT = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_ENDPOINT_HINT = "check the network; for a server other than Amazon's, set AWS_ENDPOINT_URL"
_INVALID_CREDENTIALS_CODES = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "InvalidClientTokenId",
}


def get_part_size(object_size: int) -> int:
    """Return the number of bytes in each part of an upload or a download of an object."""
    return max(_MIN_PART_BYTES, math.ceil(object_size / _MAX_PART_COUNT))


class S3Client:
    """Reads and writes the objects under `url`, by name relative to it. It is thread-safe.

    The constructor raises `BadInput` if `url` is invalid or the `s3` extra is not installed, and sends no request.
    Each method raises a `LedgerError` if its request fails.
    """

    def __init__(self, url: str) -> None:
        match = re.fullmatch(r"(?i:s3)://([\w.-]{3,255})((?:/[^?#\x00-\x1f]*)?)", url)
        if not match:
            # The message does not quote the URL, since the invalid part may be a secret key.
            raise BadInput(Diagnostic("the S3 URL is invalid", "write s3://BUCKET/PREFIX, with no key in it"))
        self._bucket, path = match.groups()
        self._prefix = "".join(f"{segment}/" for segment in path.split("/") if segment)
        self.url = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        try:
            from s3fs import S3FileSystem
        except ImportError:
            raise create_missing_extra_error("a bucket", "s3") from None
        config = {"max_pool_connections": CONNECTION_COUNT, "read_timeout": _READ_TIMEOUT_SECONDS}
        self._file_system = S3FileSystem(config_kwargs=config)

    def list_top_level_names(self) -> set[str]:
        """Return the first thousand names of objects and directories that are directly under the prefix."""
        page = self._send_request("list_objects_v2", Prefix=self._prefix, Delimiter="/")
        keys = [entry["Key"] for entry in page.get("Contents", ())]
        keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", ())]
        return {key.removeprefix(self._prefix).rstrip("/") for key in keys} - {""}

    def list_object_sizes(self, directory: str) -> dict[str, int]:
        """Return the size of every object under `directory`, by name."""
        sizes: dict[str, int] = {}
        arguments = {"Prefix": f"{self._prefix}{directory}/"}
        while True:
            page = self._send_request("list_objects_v2", **arguments)
            for entry in page.get("Contents", ()):
                sizes[entry["Key"].removeprefix(self._prefix)] = entry["Size"]
            if not page["IsTruncated"]:
                return sizes
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def read_range(self, name: str, start: int, end: int) -> bytes:
        """Return the bytes of the object `name` from offset `start` up to `end`, or up to its end if it is shorter."""
        with self._translate_errors():
            return bytes(self._file_system.cat_file(f"{self._bucket}/{self._prefix}{name}", start=start, end=end))

    def put_object(self, name: str, parts: Iterator[bytes], size: int) -> None:
        """Upload `parts`, whose length is `get_part_size(size)`. If the iterator raises, no object is created."""
        key = self._prefix + name
        if size <= _MIN_PART_BYTES:
            self._send_request("put_object", Key=key, Body=b"".join(parts))
            return
        upload = {"Key": key, "UploadId": self._send_request("create_multipart_upload", Key=key)["UploadId"]}
        try:
            uploaded_parts = []
            for number, part in enumerate(parts, 1):
                response = self._send_request("upload_part", PartNumber=number, Body=part, **upload)
                uploaded_parts.append({"PartNumber": number, "ETag": response["ETag"]})
            self._send_request("complete_multipart_upload", MultipartUpload={"Parts": uploaded_parts}, **upload)
        except BaseException:
            with suppress(LedgerError):
                self._send_request("abort_multipart_upload", **upload)
            raise

    def delete_object(self, name: str) -> None:
        """Delete the object `name`, and all of its versions: in a versioned bucket, a plain deletion only hides it."""
        key = self._prefix + name
        if self._send_request("delete_object", Key=key).get("DeleteMarker"):
            for version in self._send_request("list_object_versions", Prefix=key).get("Versions", ()):
                self._send_request("delete_object", Key=version["Key"], VersionId=version["VersionId"])

    def _send_request(self, method: str, **arguments: Any) -> Any:
        with self._translate_errors():
            return self._file_system.call_s3(method, Bucket=self._bucket, **arguments)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._create_ledger_error(error) from None

    def _create_ledger_error(self, error: Exception) -> LedgerError:
        """Return an error without the library's or the server's text, which may quote a request and its token."""
        from botocore import exceptions

        message = f"cannot use {self.url}"
        code = _get_error_code(error)
        if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
            return BadInput(Diagnostic(message, "no credentials were found", _CREDENTIALS_HINT))
        if isinstance(error, exceptions.ProfileNotFound):
            return BadInput(Diagnostic(message, "AWS_PROFILE names no profile", "aws configure list-profiles"))
        if code in _INVALID_CREDENTIALS_CODES:
            cause = f"the server does not accept the credentials ({code})"
            return BadInput(Diagnostic(message, cause, _CREDENTIALS_HINT))
        if code == "NoSuchBucket":
            return BadInput(Diagnostic(message, f"there is no bucket {self._bucket}", f"aws s3 mb s3://{self._bucket}"))
        if code == "AccessDenied":
            cause = "the credentials do not permit the request (AccessDenied)"
            return BadInput(Diagnostic(message, cause, "allow them to list and get, and for a push to put and delete"))
        if code == "NoSuchKey":
            message = f"{self.url} changed while it was being read"
            return LedgerError(Diagnostic(message, "an object was deleted", "try again"))
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            # The URL's user information, before `@`, may contain a secret.
            server = urlsplit(error.kwargs.get("endpoint_url", "")).netloc.rpartition("@")[2] or "the server"
            cause = f"no response from {server} ({type(error).__name__}); running the command again resumes it"
            return LedgerError(Diagnostic(message, cause, _ENDPOINT_HINT))
        if isinstance(error, ValueError) and "endpoint" in str(error).lower():
            hint = "set AWS_ENDPOINT_URL, as in https://HOST:PORT"
            return BadInput(Diagnostic(message, "the endpoint is not a valid URL", hint))
        cause = f"the server responded with {code}" if code else f"the request failed ({type(error).__name__})"
        return LedgerError(Diagnostic(message, cause, "check AWS_ENDPOINT_URL, AWS_DEFAULT_REGION and the credentials"))


def _get_error_code(error: Exception) -> str | None:
    """Return the sanitized S3 error code of the response that caused `error`, or None if there was no response."""
    response = getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return None
    return re.sub(r"\W", "", str(response["Error"].get("Code")))[:_MAX_ERROR_CODE_LENGTH]
