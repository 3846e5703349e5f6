from rtvoice.tools import CallContext, tool

HOURS = {"saturday": "from noon to midnight", "sunday": "from noon to 9 pm"}


@tool(read_only=True)
def get_opening_hours(day: str) -> str:
    """Get the restaurant's opening hours on a day of the week.

    Args:
        day: The day of the week, such as Monday.
    """
    return f"On {day} it is open {HOURS.get(day.lower(), 'from 5 pm to 11 pm')}."


@tool(holding_line="One moment, please.")
def book_table(people: int, time: str, call: CallContext) -> str:
    """Book a table for tonight.

    Args:
        people: The number of guests.
        time: The time of the booking, such as 7 pm.
    """
    bookings = call.state.setdefault("db", {}).setdefault("bookings", [])  # scenarios can fill and check "db"
    bookings.append({"people": people, "time": time})
    return f"Booked a table for {people} at {time}. The booking number is {len(bookings)}."
