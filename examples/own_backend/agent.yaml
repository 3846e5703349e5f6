llm:
  type: parrot:Parrot
  options: {opening: "You said:"}
