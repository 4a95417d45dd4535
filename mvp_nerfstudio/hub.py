"""Files from Hugging Face."""

from pathlib import Path

from mvp_nerfstudio.report import MVPError, console, one_line

HUB_TIMEOUT_SECONDS = 4


def from_hub(repository: str, filename: str) -> Path:
    import huggingface_hub as hub

    path = hub.try_to_load_from_cache(repository, filename)
    if not isinstance(path, str):
        try:
            # The download retries a silent host for minutes. One short request finds out first.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, filename), timeout=HUB_TIMEOUT_SECONDS)
            console.print(f"Downloading {filename} of {repository} from Hugging Face.")
            path = hub.hf_hub_download(repository, filename)
        except Exception as error:  # The hub's HTTP client shares no base class with its own errors.
            cause = one_line(error)
            raise MVPError(f"{filename} of {repository} is not cached and could not be downloaded ({cause})") from error
    return Path(path)
