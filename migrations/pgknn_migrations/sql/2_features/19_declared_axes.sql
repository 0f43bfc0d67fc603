-- The axes of the kinds that have `parameters`: ordinal, cyclic and location. knn._axis_sql and knn._query_axis turn to these.

-- SQL for a number on its way to an angle. Postgres may come to it before it has found that the row cannot be measured.
CREATE OR REPLACE FUNCTION knn._angle_sql(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(CASE WHEN col ? 'unchecked' THEN 'CASE WHEN abs(%1$s) <= float8 ''@max_magnitude@'' THEN %1$s END' ELSE '%s' END,
              knn._number_sql(col));

-- Whether a feature's points lie on a circle or sphere. Its axes then share one scale and one weight.
CREATE OR REPLACE FUNCTION knn._is_round(col jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN col ->> 'kind' IN ('cyclic', 'location');

CREATE OR REPLACE FUNCTION knn._feature_radius(col jsonb) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE col ->> 'kind' WHEN 'cyclic' THEN (col #>> '{parameters,period}')::float8 / (2 * pi()) WHEN 'location' THEN @earth_radius@ END;

CREATE OR REPLACE FUNCTION knn._declared_axis_sql(col jsonb, axis int) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET extra_float_digits = 1 AS $$
DECLARE
    stored text := quote_ident(col ->> 'stored');
BEGIN
    CASE col ->> 'kind'
    WHEN 'ordinal' THEN
        RETURN format('(array_position(%L, %s) - 1)::float8', knn._names(col -> 'order'), knn._ordinal_sql(col, stored));
    WHEN 'location' THEN
        RETURN format('knn._on_globe(%s, %s, %s)', knn._angle_sql(col), knn._angle_sql(col #> '{companions,0}'), axis);
    ELSE
        RETURN format('(knn._on_circle(%s, %L, %s) * %L)',
                      CASE WHEN col ->> 'type' <> 'text' THEN knn._angle_sql(col)
                           WHEN col ->> 'base_type' = 'time' THEN format('date_part(''epoch'', %s)', stored)
                           ELSE format('knn._seconds_since_midnight(%s::text)', stored) END,
                      CASE col ->> 'type' WHEN 'text' THEN '86400' ELSE col #>> '{parameters,period}' END, axis, knn._feature_radius(col));
    END CASE;
END $$;

-- A query's value for one column as a number: its rank, its seconds since midnight, or itself. Raises if it breaks the rule.
CREATE OR REPLACE FUNCTION knn._declared_number(dataset text, col jsonb, value jsonb) RETURNS float8 LANGUAGE plpgsql STABLE AS $$
DECLARE
    given text;
    number float8;
BEGIN
    IF col ->> 'type' IN ('text', 'boolean') THEN
        given := knn._parse_value(dataset, col, value);
        number := CASE col ->> 'kind' WHEN 'ordinal' THEN array_position(knn._names(col -> 'order'), given) - 1
                                      ELSE knn._seconds_since_midnight(given) END;
        IF number IS NULL AND given <> ALL (knn._na_words()) THEN
            PERFORM knn._raise_broken_rule(dataset, col, value);
        END IF;
        RETURN number;
    END IF;
    number := knn._json_number(dataset, col, value);
    IF number IS NOT NULL AND col ->> 'kind' = 'ordinal' THEN
        number := array_position(knn._float_array(col -> 'order'), number) - 1;
        PERFORM knn._raise_broken_rule(dataset, col, value) WHERE number IS NULL;
    ELSIF abs(number) > (col #>> '{parameters,limit}')::float8 THEN
        PERFORM knn._raise_broken_rule(dataset, col, value);
    END IF;
    RETURN number;
END $$;

CREATE OR REPLACE FUNCTION knn._declared_query_axis(dataset text, col jsonb, value jsonb, axis int) RETURNS float8
LANGUAGE plpgsql STABLE AS $$
DECLARE
    number float8 := knn._declared_number(dataset, col, CASE WHEN col ? 'companions' THEN value -> 0 ELSE value END);
    longitude float8;
BEGIN
    CASE col ->> 'kind'
    WHEN 'ordinal' THEN
        RETURN number;
    WHEN 'location' THEN
        longitude := knn._declared_number(dataset, col #> '{companions,0}', value -> 1);
        RETURN knn._on_globe(number, longitude, axis);
    ELSE
        RETURN knn._on_circle(number, CASE col ->> 'type' WHEN 'text' THEN 86400 ELSE (col #>> '{parameters,period}')::float8 END, axis)
            * knn._feature_radius(col);
    END CASE;
END $$;

-- The one scale of all axes of a circle or sphere, under which it varies as a number does in each direction along it.
CREATE OR REPLACE FUNCTION knn._sphere_scale(summary jsonb, scaling text, width int) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    squares float8 := 0;
    scale float8;
BEGIN
    FOR axis IN 0 .. width - 1 LOOP
        scale := knn._summary_scale(summary, scaling, axis);
        squares := squares + knn._safe_multiply(scale, scale);
    END LOOP;
    RETURN sqrt(squares / (width - 1));
END $$;
