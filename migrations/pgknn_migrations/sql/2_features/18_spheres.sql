-- Circles and spheres. Their points are searched by the straight chord, which rises with the arc. It mirrors features/spheres.py.

-- The cosine (axis 0) or sine (axis 1) of a value's angle. That is first folded into a quarter turn, so that values a period
-- apart, and all longitudes at a pole, give the very same point.
CREATE OR REPLACE FUNCTION knn._on_circle(value float8, period float8, axis int) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN sin((period / 4 - abs(value + period * (1 - axis / 4::float8) - period * round((value + period * (1 - axis / 4::float8)) / period)))
           * (2 * pi() / period));

-- In kilometres from the centre of the earth. Null unless both coordinates are given.
CREATE OR REPLACE FUNCTION knn._on_globe(latitude float8, longitude float8, axis int) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN axis < 2 THEN knn._on_circle(latitude, 360, 0) * knn._on_circle(longitude, 360, axis)
            WHEN longitude IS NOT NULL THEN knn._on_circle(latitude, 360, 1) END * @earth_radius@;

-- Null where the text is no time of day.
CREATE OR REPLACE FUNCTION knn._seconds_since_midnight(value text) RETURNS float8 LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN value COLLATE "C" ~ @time_of_day_pattern@ THEN date_part('epoch', value::time) END;

CREATE OR REPLACE FUNCTION knn._arc(chord float8, radius float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 2 * radius * asin(least(knn._safe_divide(chord, 2 * radius), 1));

CREATE OR REPLACE FUNCTION knn._chord(arc float8, radius float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE STRICT
RETURN 2 * radius * sin(least(knn._safe_divide(arc, 2 * radius), pi() / 2));
