"""An example tool. It sends the name of a place to Open-Meteo, so it is used only where a config names it."""

from typing import Any

import aiohttp

from rtvoice.tools import tool

PLACES_URL = "https://geocoding-api.open-meteo.com/v1/search"
FORECAST_URL = "https://api.open-meteo.com/v1/forecast"


@tool(read_only=True, holding_line="Let me look that up.")
async def get_weather(city: str) -> dict[str, Any]:
    """Get the current weather in a city.

    Args:
        city: The name of the city.
    """
    async with aiohttp.ClientSession(raise_for_status=True, trust_env=True) as session:

        async def get(url: str, **query: str | float) -> Any:
            async with session.get(url, params=query) as response:
                return await response.json()

        places = (await get(PLACES_URL, name=city, count=1)).get("results")
        if not places:
            raise LookupError(f"there is no place called {city}")
        place = {key: places[0][key] for key in ("latitude", "longitude")}
        now = (await get(FORECAST_URL, current="temperature_2m,wind_speed_10m,precipitation", **place))["current"]
    return {
        "place": places[0]["name"],
        "temperature_celsius": now["temperature_2m"],
        "wind_km_per_hour": now["wind_speed_10m"],
        "rain_mm": now["precipitation"],
    }
