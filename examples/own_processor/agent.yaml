pipeline:
  processors:
    - class: stages:Respell
      after: chunks
      options:
        words: {Paris: Paree}
  observers:
    - class: stages:CountInterruptions
