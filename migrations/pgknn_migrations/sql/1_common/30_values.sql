-- Values that callers give as JSON, and values as they are shown. Neither depends on the session's settings.

-- The one Postgres type in which values of the column's `type` are compared and returned.
CREATE OR REPLACE FUNCTION knn._value_type(col jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE col ->> 'type' WHEN 'integer' THEN 'bigint' WHEN 'float' THEN 'float8'
                           WHEN 'vector' THEN 'text' ELSE col ->> 'type' END;

-- SQL for a stored column as that type.
CREATE OR REPLACE FUNCTION knn._value_sql(col jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN quote_ident(col ->> 'stored') || '::' || knn._value_type(col);

CREATE OR REPLACE FUNCTION knn._as_text(value anyelement) RETURNS text LANGUAGE sql STABLE STRICT PARALLEL SAFE
SET DateStyle = ISO SET TimeZone = UTC SET IntervalStyle = postgres SET extra_float_digits = 1 SET bytea_output = hex
SET lc_monetary = 'C' AS 'SELECT value::text';

CREATE OR REPLACE FUNCTION knn._as_json(value anyelement) RETURNS jsonb LANGUAGE sql STABLE STRICT PARALLEL SAFE
SET DateStyle = ISO SET TimeZone = UTC SET IntervalStyle = postgres SET extra_float_digits = 1 SET bytea_output = hex
SET lc_monetary = 'C' AS 'SELECT to_jsonb(value)';

-- SQL for a number or date as the float that is measured. A date counts days since 1970, and a timestamp seconds.
-- Postgres may come to it before it has found that the row cannot be measured, so in an attached table it must not fail.
CREATE OR REPLACE FUNCTION knn._number_sql(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(CASE col ->> 'type' WHEN 'date' THEN CASE WHEN col ? 'unchecked' THEN 'CASE WHEN isfinite(%1$I) THEN (%1$I - date ''1970-01-01'')::float8 END'
                                                        ELSE '(%I - date ''1970-01-01'')::float8' END
                                  WHEN 'timestamp' THEN 'date_part(''epoch'', %I)'
                                  WHEN 'timestamptz' THEN 'date_part(''epoch'', timezone(interval ''0'', %I))'
                                  ELSE CASE WHEN col ? 'unchecked' AND col ->> 'base_type' = 'numeric'
                                            THEN 'CASE WHEN NOT knn._is_unusable(%1$I) THEN %1$I::float8 END' ELSE '%I::float8' END
              END, col ->> 'stored');

-- SQL for a row's target, if there is one, as its column prints it: a numeric 1.0 is not shown as 1.
-- Adding 0 turns -0 into 0.
CREATE OR REPLACE FUNCTION knn._label_sql(target jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN format(CASE WHEN target ->> 'type' = 'float' THEN '(%s + ''0'')::text'
                   WHEN target ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN 'knn._as_text(%s)' ELSE '%s::text' END,
              coalesce(quote_ident(target ->> 'stored'), 'NULL'));

-- A number as its column would store it, so that 0.1 equals the 0.1 in a `real` column.
CREATE OR REPLACE FUNCTION knn._round_as_stored(col jsonb, number float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN col ->> 'base_type' = 'float4' AND abs(number) BETWEEN 1e-44 AND 3e38 THEN number::real::float8
            ELSE number END;

CREATE OR REPLACE FUNCTION knn._number_text(number float8) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET extra_float_digits = 1
RETURN CASE WHEN number = trunc(number) AND abs(number) < 9e18 THEN number::bigint::text ELSE number::text END;

-- The name of a label in class_weight, which all spellings of one number share. It equals label_text in Python.
CREATE OR REPLACE FUNCTION knn._class_name(target jsonb, label text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN target ->> 'type' = 'float' AND label ~ '^-?[0-9]{1,101}([.][0-9]{0,200})?(e[-+]?[0-9]{1,2})?$'
            THEN knn._number_text(knn._round_as_stored(target, label::float8)) ELSE label END;

-- A date or time in ISO form. One with no zone, for a column of instants, is in the zone that the column came in.
CREATE OR REPLACE FUNCTION knn._parse_datetime(dataset text, col jsonb, given text) RETURNS text
LANGUAGE plpgsql STABLE SET DateStyle = 'ISO, MDY' SET TimeZone = UTC AS $$
DECLARE
    literal text := regexp_replace(given, '(:[0-9]{2}[.][0-9]{6})[0-9]+', E'\\1');  -- cut as stored times are
    is_ambiguous boolean := literal ~ E'^\\D*\\d\\d?[-/. ]+\\d\\d?[-/. ]+\\d+(?![:\\d])';
    local_time timestamp := CASE WHEN NOT is_ambiguous THEN literal END;
    instant timestamptz := CASE WHEN NOT is_ambiguous THEN literal END;
    shift interval;
    problem text[];
BEGIN
    IF is_ambiguous THEN
        problem := ARRAY['could be day first or month first', 'Write it year first, as in 2024-12-31.'];
    ELSIF NOT isfinite(instant) THEN
        RETURN NULL;
    ELSIF literal !~ '^[-+0-9:. TZ]*$' AND regexp_replace(lower(literal), '[a-z]+/[a-z_/-]+|utc|gmt|bc|[ap]m|[tz](?![a-z])'
            '|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*', '', 'g') ~ '[a-z]'
          AND (literal, col ->> 'type') <> ('now', 'timestamptz') THEN
        problem := ARRAY['has a word whose meaning depends on the place', 'Write it as 2024-12-31T09:00+05:30.'];
    ELSIF col ->> 'type' <> 'timestamptz' THEN
        IF instant = local_time THEN
            RETURN local_time;
        END IF;
        problem := ARRAY['has a time zone, and the column has none', 'Give the time as the column would hold it, with no zone.'];
    ELSE
        PERFORM set_config('TimeZone', 'UTC+1', true);
        IF literal::timestamptz = instant THEN
            RETURN timezone(interval '0', instant) || '+00';
        ELSIF col ? 'zone' THEN  -- Postgres reads the sign of a bare offset the POSIX way round
            PERFORM set_config('TimeZone', CASE WHEN col ->> 'zone' ~ '^[-+]' THEN 'UTC' || translate(col ->> 'zone', '+-', '-+')
                                                ELSE col ->> 'zone' END, true);
            instant := local_time;
            -- Postgres takes the later of two instants that read the same. They differ by what the clocks went back.
            shift := (instant - interval '24h')::timestamp + interval '24h' - local_time;
            IF instant::timestamp = local_time AND (shift = '0' OR (instant - shift)::timestamp <> local_time) THEN
                RETURN timezone(interval '0', instant) || '+00';
            END IF;
        END IF;
        problem := ARRAY[coalesce('comes twice or never in ' || (col ->> 'zone'), 'has no time zone, and the column holds instants'),
                       'Add its offset, as in 2024-12-31T00:00+09:00, or Z for UTC.'];
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('For column %L of dataset %L, the date "%s" %s', col ->> 'name', dataset, left(given, 80), problem[1]),
        HINT = problem[2];
END $$;

-- A JSON value as Postgres prints it once cast to the column's type. Null and NaN are missing.
CREATE OR REPLACE FUNCTION knn._parse_value(dataset text, col jsonb, value jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    type text := col ->> 'type';
    given text := value #>> '{}';
    parsed text;
BEGIN
    IF given IS NULL OR (type IN ('integer', 'float') AND lower(given) = 'nan') THEN
        RETURN NULL;
    END IF;
    IF jsonb_typeof(value) NOT IN ('array', 'object') THEN
        BEGIN
            IF type IN ('integer', 'float') AND jsonb_typeof(value) = 'boolean' THEN
                given := value::boolean::int;
            END IF;
            parsed := CASE type
                WHEN 'text' THEN CASE col ->> 'base_type' WHEN 'bpchar' THEN rtrim(given) ELSE given END
                WHEN 'integer' THEN trim_scale(given::numeric)::text
                WHEN 'float' THEN (knn._round_as_stored(col, given::float8) + 0)::text  -- adding 0 turns -0 into 0
                WHEN 'boolean' THEN given::boolean::text
                WHEN 'vector' THEN NULL
                ELSE knn._parse_datetime(dataset, col, given)  -- even for a date, since a bound may fall within a day
            END;
        EXCEPTION WHEN invalid_parameter_value THEN
            RAISE;
        WHEN data_exception THEN
            NULL;  -- reported below, with the column's name
        END;
    END IF;
    IF parsed IS NULL OR (type <> 'text' AND parsed ILIKE '%infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column %L of dataset %L holds %s values, and cannot be compared with %s',
                             col ->> 'name', dataset, type, left(value::text, 80)),
            HINT = CASE type WHEN 'vector' THEN 'Filter on another column.'
                             ELSE format('Give a finite %s value, or null for a missing one.', type) END;
    END IF;
    RETURN parsed;
END $$;

-- A JSON value as the float that knn._number_sql gives for a stored one.
CREATE OR REPLACE FUNCTION knn._parse_number(dataset text, col jsonb, value jsonb) RETURNS float8
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parsed text := knn._parse_value(dataset, col, value);
BEGIN
    IF col ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN
        RETURN CASE col ->> 'type' WHEN 'date' THEN parsed::date - date '1970-01-01'
                                   WHEN 'timestamp' THEN date_part('epoch', parsed::timestamp)
                                   ELSE date_part('epoch', parsed::timestamptz) END;
    ELSIF abs(parsed::numeric) > @max_magnitude@ THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Feature %L of dataset %L cannot be %s', col ->> 'name', dataset, left(parsed, 120)),
            HINT = 'Give a value between -@max_magnitude@ and @max_magnitude@.';
    END IF;
    RETURN parsed;
END $$;

-- The same, with no PL/pgSQL call for an ordinary number.
CREATE OR REPLACE FUNCTION knn._json_number(dataset text, col jsonb, value jsonb) RETURNS float8 LANGUAGE sql STABLE
RETURN CASE WHEN CASE WHEN jsonb_typeof(value) = 'number' AND col ->> 'type' IN ('float', 'integer')
                      THEN value = '0' OR abs(value::numeric) BETWEEN 1e-300 AND @max_magnitude@ END
            THEN knn._round_as_stored(col, value::float8) ELSE knn._parse_number(dataset, col, value) END;

-- A vector in JSON as the text that pgvector reads. A string may hold a bit string or a sparsevec, as to_jsonb gives them.
CREATE OR REPLACE FUNCTION knn._vector_text(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN jsonb_typeof(value) <> 'string' THEN value #>> '{}'
            WHEN value #>> '{}' ~ '^[01]+$' THEN '[' || array_to_string(string_to_array(value #>> '{}', NULL), ',') || ']'
            WHEN value #>> '{}' ~ E'/\\d+$' THEN (value #>> '{}')::@vector@.sparsevec::@vector@.vector::text
            ELSE translate(value #>> '{}', '{}', '[]') END;
