/* The families, one on each line. OLK_LM_FAMILY(llama) names olk_llama_family. This file is included once to
 * declare them and once to list them, so it has no include guard. */
OLK_LM_FAMILY(gpt2)
OLK_LM_FAMILY(llama)
OLK_LM_FAMILY(mistral)
OLK_LM_FAMILY(ministral)
OLK_LM_FAMILY(qwen2)
OLK_LM_FAMILY(qwen3)
