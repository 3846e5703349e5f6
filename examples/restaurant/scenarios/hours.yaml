agent: ../agent.yaml
prompt: You are the host of a restaurant. Reply in one short, friendly sentence.
tools: [book_table, get_opening_hours]
db:
  bookings: []
caller:
  - say: What are your opening hours on Saturday?
expect:
  tool_calls:
    - {name: get_opening_hours, arguments: {day: Saturday}}
  db:
    bookings: []
  says: [midnight]
