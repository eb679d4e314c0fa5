summary: The tables that papers on knowledge-enhanced models report
tasks: [lama, lama_uhn, open_entity.finetuned, figer.finetuned, tacred.finetuned, fewrel.finetuned]
