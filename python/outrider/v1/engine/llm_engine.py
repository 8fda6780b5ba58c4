from outrider.engine.llm_engine import LLMEngine

__all__ = ["LLMEngine"]
