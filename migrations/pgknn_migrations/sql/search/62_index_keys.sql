-- The pieces of which the index job composes a key. Stored indexes depend on what these return, so a revision that
-- changes one must drop them. No stored value makes one fail: an index must never refuse a write.

CREATE FUNCTION knn._key_numbers(numbers float8[], centers float8[], factors float8[], most float8) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    key float8[] := factors;
BEGIN
    FOR axis IN 1 .. cardinality(key) LOOP
        key[axis] := greatest(-most, least(most, knn._times(numbers[axis] - centers[axis], factors[axis])));
    END LOOP;
    RETURN key;
END $$;

-- Within `safe` of the centre nothing overflows, and no centre is so near 0 that a product could underflow.
CREATE FUNCTION knn._key_vector(stored @vector@.vector, centers @vector@.vector, factors @vector@.vector,
                                safe float8, most float8) RETURNS @vector@.vector
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF @vector@.l2_distance(stored, centers) < safe THEN
        RETURN (stored OPERATOR(@vector@.-) centers) OPERATOR(@vector@.*) factors;
    END IF;
    RETURN knn._key_numbers(stored::real[], centers::real[], factors::real[], most)::@vector@.vector;
END $$;

-- Keys know categories by code, which keeps their names out of the system catalogs.
CREATE FUNCTION knn._key_code(category text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(hashtextextended(category COLLATE "C", 0), 0);

CREATE FUNCTION knn._key_code(number float8) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashfloat8extended(number, 0);

-- An axis for each known category. Any other is equally far from them all.
CREATE FUNCTION knn._key_one_hot(code bigint, known bigint[], length float8) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    key float8[] := array_fill(0::float8, ARRAY[cardinality(known)]);
    axis int := array_position(known, code);
BEGIN
    IF axis IS NOT NULL THEN
        key[axis] := length;
    END IF;
    RETURN key;
END $$;

-- A few axes for any number of categories: two of them differ in about half of the signs.
CREATE FUNCTION knn._key_hashed(code bigint, axes int, length float8) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    key float8[];
BEGIN
    FOR axis IN 1 .. axes LOOP
        key[axis] := CASE (code >> axis) & 1 WHEN 1 THEN length ELSE -length END;
    END LOOP;
    RETURN key;
END $$;

-- The sum of a key's blocks. Its axes have random signs, which makes this a random projection.
CREATE FUNCTION knn._key_folded(key @vector@.vector, width int) RETURNS @vector@.vector
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    total @vector@.vector := @vector@.subvector(key, 1, width);
BEGIN
    FOR block IN width + 1 .. @vector@.vector_dims(key) BY width LOOP
        total := total OPERATOR(@vector@.+) @vector@.subvector(key, block, width);
    END LOOP;
    RETURN total;
END $$;

-- Makes the function of a key and, where a row's features cannot be passed as arrays, the one that takes the row.
-- They are never replaced: the index would stay valid, and wrong. Their SET clause also keeps the planner from
-- inlining them anew for every search.
CREATE FUNCTION knn._create_key_functions(id bigint, description jsonb, body text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    index knn._indexes := (SELECT i FROM knn._indexes i WHERE i.id = _create_key_functions.id);
    space knn._space := knn._space_of(description);
    name text := 'knn_data.' || knn._index_name(id);
    owner regrole := (SELECT relowner FROM pg_class WHERE oid = space.relation::regclass);
    template text := $f$
        CREATE FUNCTION %1$s(%2$s) RETURNS @vector@.%3$s
        LANGUAGE sql IMMUTABLE PARALLEL SAFE SET extra_float_digits = 1 RETURN %4$s;
        GRANT EXECUTE ON FUNCTION %1$s(%2$s) TO PUBLIC;
        ALTER FUNCTION %1$s(%2$s) OWNER TO %5$s$f$;
BEGIN
    EXECUTE format(template, name, $f$float8[], @vector@.vector[], text[]$f$, index.type, body, owner);
    IF index.form = 'row' THEN
        EXECUTE format(template, name, space.relation, index.type,
                       format('(SELECT %s(%s) FROM (SELECT ($1).*) AS stored)', name, knn._row_point(space)), owner);
    END IF;
END $$;
