# The caller is a second bot.
agent: ../agent.yaml
prompt: You are the host of a restaurant. Reply in one short, friendly sentence.
tools: [book_table, get_opening_hours]
caller:
  persona: >-
    You are a guest who is phoning a restaurant. Say: "Please book a table for two people at eight in the evening."
    Speak in one short sentence.
  turns: 1
expect:
  tool_calls:
    - {name: book_table, arguments: {people: 2}}
