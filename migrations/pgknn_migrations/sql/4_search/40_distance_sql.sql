-- SQL expressions for the distance from a stored row to a query. knn._fetch_candidates supplies their parameters:
--   $1 numbers, $2 vectors, $3 categories: the query    $4 its axes    $5 centers, $6 factors: the space

CREATE OR REPLACE FUNCTION knn._mismatch_sql(space knn._space, category int) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN format('(%s COLLATE "C" IS DISTINCT FROM $3[%s])', space.categories[category], category);

-- SQL for a stored row's axes as one array. A category is two axes: 1 where the row has another value than the
-- query, and 1 where it has the same. Only cosine needs the second.
CREATE OR REPLACE FUNCTION knn._row_axes_sql(space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    blocks text[];
    mismatches text[];
    matches text[];
BEGIN
    blocks := ARRAY[format('ARRAY[%s]::float8[]', array_to_string(space.numbers, ', '))];
    FOR i IN 1 .. cardinality(space.vectors) LOOP
        blocks := blocks || (space.vectors[i] || '::real[]::float8[]');
    END LOOP;
    FOR i IN 1 .. cardinality(space.categories) LOOP
        mismatches := mismatches || (knn._mismatch_sql(space, i) || '::int');
        matches := matches || ('1 - ' || mismatches[i]);
    END LOOP;
    blocks := blocks || ('ARRAY[' || array_to_string(mismatches || CASE space.metric WHEN 'cosine' THEN matches END, ', ')
                         || ']::float8[]');
    RETURN array_to_string(blocks, ' || ');
END $$;

-- The query's axes in the same order. For cosine they are scaled and normalised.
CREATE OR REPLACE FUNCTION knn._point_axes(space knn._space, point knn._point) RETURNS float8[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    axes float8[] := point.numbers;
BEGIN
    FOR i IN 1 .. cardinality(point.vectors) LOOP
        axes := axes || point.vectors[i]::real[]::float8[];
    END LOOP;
    axes := axes || array_fill(0::float8, ARRAY[cardinality(point.categories)])
                 || array_fill(1::float8, ARRAY[cardinality(point.categories)]);
    RETURN CASE space.metric WHEN 'cosine' THEN knn._normalize(axes, space.centers, space.factors) ELSE axes END;
END $$;

-- A bound on the relative error of a float32 sum over this many components, in whatever order it is taken.
CREATE OR REPLACE FUNCTION knn._float32_error(dims int) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (dims + 16) * 1.2e-7;

-- SQL for `vector` with its components weighted; `factor` times that is the vector times `factors`.
CREATE OR REPLACE FUNCTION knn._weighted_vector_sql(vector text, factors float8[], OUT weighted text, OUT factor float8)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    weighted := vector;
    factor := factors[1];
    IF factor <> ANY (factors) THEN
        factor := (SELECT max(each) FROM unnest(factors) AS each);
        weighted := format($f$(%s OPERATOR(@vector@.*) %L::@vector@.vector)$f$, vector,
                           ARRAY(SELECT each / factor FROM unnest(factors) AS each)::@vector@.vector);
    END IF;
END $$;

-- A lower bound on what the i-th vector feature adds to the distance, before any power is taken.
CREATE OR REPLACE FUNCTION knn._vector_bound_sql(space knn._space, i int, factors float8[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored text := space.vectors[i];
    query text := format('$2[%s]', i);
    dims int := space.dims[i];
    factor float8 := factors[1];
    is_manhattan boolean := space.metric = 'minkowski' AND space.p = 1;
BEGIN
    IF space.metric = 'hamming' THEN  -- components of different sign are different
        RETURN format($f$@vector@.hamming_distance(@vector@.binary_quantize(%s), @vector@.binary_quantize(%s)) * %L$f$,
                      stored, query, (SELECT min(each) FROM unnest(factors) AS each));
    ELSIF factor <> ANY (factors) THEN
        SELECT * INTO stored, factor
        FROM knn._weighted_vector_sql(format($f$(%s OPERATOR(@vector@.-) %s)$f$, stored, query), factors);
        query := format($f$(%1$s OPERATOR(@vector@.-) %1$s)$f$, query);
    END IF;
    -- A norm with p below 2 is at least the euclidean one, and with p above, at least dims ^ (1/p - 1/2) of it.
    factor := factor * (1 - knn._float32_error(dims))
              * dims ^ least(0, CASE space.metric WHEN 'chebyshev' THEN 0 ELSE 1 / space.p END - 0.5);
    -- Outside these limits float32 squares overflow, or round coarsely.
    RETURN format($f$greatest(least(@vector@.%s(%s, %s), 1e18) - 1e-20, 0) * %L$f$,
                  CASE WHEN is_manhattan THEN 'l1_distance' ELSE 'l2_distance' END, stored, query, factor);
END $$;

-- SQL for what each feature adds to a distance other than cosine. `power` is a format that raises it to one.
CREATE OR REPLACE FUNCTION knn._terms_sql(space knn._space, power text DEFAULT '%s') RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    factors float8[] := space.factors;
    numbers text[] := space.numbers;
    term text := CASE space.metric WHEN 'hamming' THEN 'CASE WHEN %s = $1[%s] THEN 0 ELSE %L::float8 END'
                                   ELSE 'abs(%s - $1[%s]) * %L' END;
    terms text[] := '{}';
    axis int := cardinality(numbers);
BEGIN
    FOR i IN 1 .. axis LOOP
        CONTINUE WHEN factors[i] = 0;
        terms := terms || format(power, format(term, numbers[i], i, factors[i]));
    END LOOP;
    FOR i IN 1 .. cardinality(space.vectors) LOOP
        terms := terms || format(power, knn._vector_bound_sql(space, i, factors[axis + 1 : axis + space.dims[i]]));
        axis := axis + space.dims[i];
    END LOOP;
    FOR i IN 1 .. cardinality(space.categories) LOOP
        terms := terms || format('CASE WHEN %s THEN %s ELSE 0 END', knn._mismatch_sql(space, i),
                                 format(power, format('%L::float8', factors[axis + i])));
    END LOOP;
    RETURN terms;
END $$;

-- Any metric but cosine: the exact distance where there are no vectors, and otherwise a lower bound on it.
CREATE OR REPLACE FUNCTION knn._inline_distance_sql(space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    power text := CASE WHEN space.metric = 'minkowski' AND space.p <> 1 THEN format('(%%s) ^ %L', space.p) ELSE '%s' END;
    terms text[] := coalesce(nullif(knn._terms_sql(space, power), '{}'), '{0::float8}');
BEGIN
    RETURN CASE WHEN space.metric = 'chebyshev' THEN format('greatest(%s)', array_to_string(terms, ', '))
                ELSE format(CASE WHEN power = '%s' THEN '(%s)' WHEN space.p = 2 THEN 'sqrt(%s)'
                                 ELSE '(%s) ^ (1 / %L::float8)' END, array_to_string(terms, ' + '), space.p) END;
END $$;

-- A lower bound on the cosine distance: 1 minus the dot product of the unit rows, less what rounding may add.
CREATE OR REPLACE FUNCTION knn._cosine_bound_sql(space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    centers float8[] := space.centers;
    factors float8[] := space.factors;
    axis int := cardinality(space.numbers);
    last_axis int;
    products text[] := '{0::float8}';
    squares text[] := '{0::float8}';
    error float8 := 1e-12;
    scaled text;
    factor float8;
    norm text;
    product text;
BEGIN
    FOR i IN 1 .. axis LOOP
        scaled := format('(%s - %L) * %L', space.numbers[i], centers[i], factors[i]);
        products := products || format('%s * $4[%s]', scaled, i);
        squares := squares || format('(%s) ^ 2', scaled);
    END LOOP;
    FOR i IN 1 .. cardinality(space.vectors) LOOP
        last_axis := axis + space.dims[i];
        scaled := space.vectors[i];
        IF 0 <> ANY (centers[axis + 1 : last_axis]) THEN
            scaled := format($f$(%s OPERATOR(@vector@.-) $5[%s:%s]::@vector@.vector)$f$, scaled, axis + 1, last_axis);
            -- Rounding the centre to float32 moves every row by at most half of this.
            products := products || format('%L::float8', 1.2e-7 * (
                SELECT sqrt(sum((centers[each] * factors[each]) ^ 2)) FROM generate_series(axis + 1, last_axis) AS each));
        END IF;
        SELECT * INTO scaled, factor FROM knn._weighted_vector_sql(scaled, factors[axis + 1 : last_axis]);
        error := error + knn._float32_error(space.dims[i]);
        -- l2_normalize and vector_norm sum in float64, so no row overflows.
        product := format($f$@vector@.inner_product(@vector@.l2_normalize(%s), $4[%s:%s]::@vector@.vector)$f$,
                          scaled, axis + 1, last_axis);
        IF cardinality(space.features) = 1 AND cardinality(products) = 1 THEN
            RETURN format('(%L - %s)', 1 - error, product);
        END IF;
        norm := format($f$@vector@.vector_norm(%s) * %L$f$, scaled, factor);
        products := products || (product || ' * ' || norm);
        squares := squares || format('(%s) ^ 2', norm);
        axis := last_axis;
    END LOOP;
    FOR i IN 1 .. cardinality(space.categories) LOOP
        products := products || format('CASE WHEN %s THEN 0 ELSE %L * $4[%s] END', knn._mismatch_sql(space, i),
                                       factors[axis + i], axis + cardinality(space.categories) + i);
        squares := squares || format('%L::float8 ^ 2', factors[axis + i]);
    END LOOP;
    RETURN format('coalesce(%L - (%s) / nullif(sqrt(%s), 0), 0)', 1 - error, array_to_string(products, ' + '),
                  array_to_string(squares, ' + '));
END $$;

-- For a lone vector that needs no scaling, the pgvector operator that gives its distance up to a factor. Otherwise null.
CREATE OR REPLACE FUNCTION knn._own_operator(space knn._space) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN cardinality(space.features) = 1 AND cardinality(space.vectors) = 1
                 AND space.factors[1] = ALL (space.factors) AND space.factors[1] BETWEEN 1e-100 AND 1e100
            THEN CASE WHEN space.metric = 'minkowski' THEN CASE space.p WHEN 1 THEN '<+>' WHEN 2 THEN '<->' END
                      WHEN space.metric = 'cosine' AND 0 = ALL (space.centers) THEN '<=>' END END;

-- SQL for the exact distance from a row's axes, in which no statistic shows unless `space.numbers` has one.
-- Over few components a loop is as quick as knn._vector_distance.
CREATE OR REPLACE FUNCTION knn._axes_distance_sql(space knn._space, overflow_safe boolean) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN NOT overflow_safe AND space.dims[1] >= 16 AND knn._own_operator(space) IN ('<->', '<=>')
            THEN format('knn._vector_distance(%L, %s, $2[1], $6[1])', space.metric, space.vectors[1])
            ELSE format('%s(%L, %L, %s, $4, $5, $6)', CASE WHEN overflow_safe THEN 'knn._safe_distance' ELSE 'knn._distance' END,
                        space.metric, space.p, knn._row_axes_sql(space)) END;

-- `lower_bound` is cheap and never above `exact`. It is null where `exact` is itself as cheap as can be. Reading a row
-- into an array for knn._distance is slow, so that is done only for the rows that pass the bound.
CREATE OR REPLACE FUNCTION knn._distance_sql(space knn._space, overflow_safe boolean, OUT exact text, OUT lower_bound text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF space.metric = 'learned' THEN
        exact := knn._learned_distance_sql(space, overflow_safe);
        lower_bound := CASE WHEN NOT overflow_safe THEN space.numbers[2] END;
        RETURN;
    ELSIF space.metric <> 'cosine' AND cardinality(space.vectors) = 0 AND NOT overflow_safe THEN
        exact := knn._inline_distance_sql(space);
        RETURN;
    END IF;
    exact := knn._axes_distance_sql(space, overflow_safe);
    IF NOT overflow_safe THEN
        lower_bound := CASE space.metric WHEN 'cosine' THEN knn._cosine_bound_sql(space) ELSE knn._inline_distance_sql(space) END;
    END IF;
END $$;
