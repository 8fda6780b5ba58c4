from outrider.engine.async_llm_engine import AsyncLLM

__all__ = ["AsyncLLM"]
